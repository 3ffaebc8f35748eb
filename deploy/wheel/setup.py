"""Describes tokendraw-native. make_wheels.py runs it, once it has put a bundle in the package."""

import os

from setuptools import Distribution, setup  # type: ignore[import-untyped]

VERSION = os.environ["TOKENDRAW_VERSION"]


class Prebuilt(Distribution):  # type: ignore[misc]
    """Gets an ABI tag, although setuptools compiles nothing."""

    def has_ext_modules(self) -> bool:
        return True


setup(
    name="tokendraw-native",
    version=VERSION,
    description="The server, CLI and in-process samplers of tokendraw",
    python_requires=">=3.10",
    install_requires=[
        f"tokendraw=={VERSION}",
        # Only from 3.12 has the stable ABI enough for a binding that holds all of nanobind.
        'nanobind-backend>=1.0; python_version < "3.12"',
    ],
    packages=["tokendraw_native"],
    package_data={"tokendraw_native": ["bin/*", "lib/*", "include/**", "share/**"]},
    entry_points={
        "console_scripts": [
            "tokendraw = tokendraw_native.commands:cli",
            "tokendraw-server = tokendraw_native.commands:server",
        ]
    },
    distclass=Prebuilt,
    options={"bdist_wheel": {"py_limited_api": "cp310", "plat_name": "manylinux_2_28_x86_64"}},
)
