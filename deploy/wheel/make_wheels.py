"""make_wheels.py BUNDLE DIR: writes the tokendraw and tokendraw-native wheels to DIR.

It compiles nothing, and needs only pip and setuptools.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

NATIVE_PROJECT = Path(__file__).resolve().parent
PURE_PROJECT = NATIVE_PROJECT.parents[1] / "client/python"
PROTOS = "include/tokendraw/v1"
PRODUCTS = (
    "bin/tokendraw-server",
    "bin/tokendraw",
    "lib/libtokendraw.so.2",
    "lib/tokendraw_binding.abi3.so",
    "lib/tokendraw_binding.py310.abi3.so",
)


def needed_libraries(bundle: Path) -> set[str]:
    """What the products load from the bundle, each by its SONAME: a wheel holds no symlinks."""
    listing = subprocess.check_output(["ldd", *PRODUCTS], cwd=bundle, text=True)
    needed = (f"lib/{name}" for name in re.findall(r"(\S+) =>", listing))
    return {path for path in needed if (bundle / path).exists()}


def copy_bundle(bundle: Path, package: Path) -> None:
    for path in {*PRODUCTS, *needed_libraries(bundle)}:
        (package / path).parent.mkdir(exist_ok=True)
        shutil.copy(bundle / path, package / path)
    for folder in ("include", "share"):
        shutil.copytree(bundle / folder, package / folder)


def copy_project(project: Path, copy: Path) -> Path:
    """Building leaves files behind, and would pack those of an earlier build."""
    litter = shutil.ignore_patterns("build", "*.egg-info", "__pycache__")
    shutil.copytree(project, copy, ignore=litter)
    return copy


def build_wheel(project: Path, **variables: str) -> Path:
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--disable-pip-version-check"]
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, *offline, "."], cwd=project, env=os.environ | variables, check=True)
    (wheel,) = project.glob("*.whl")
    return wheel


def make_wheels(bundle: Path, destination: Path) -> None:
    if missing := [path for path in (*PRODUCTS, PROTOS) if not (bundle / path).exists()]:
        sys.exit(f"{bundle} has no {missing[0]}; make a bundle with ./dev bundle DIR")
    with tempfile.TemporaryDirectory() as scratch:
        project = copy_project(PURE_PROJECT, Path(scratch, "pure"))
        # Beside their Python modules, so that site-packages is the root that they import from.
        shutil.copytree(bundle / PROTOS, project / "src/tokendraw/v1", dirs_exist_ok=True)
        pure = build_wheel(project)
        project = copy_project(NATIVE_PROJECT, Path(scratch, "native"))
        copy_bundle(bundle, project / "tokendraw_native")
        native = build_wheel(project, TOKENDRAW_VERSION=pure.name.split("-")[1])
        destination.mkdir(parents=True, exist_ok=True)
        for wheel in (pure, native):
            print(shutil.copy(wheel, destination))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(f"usage: {sys.argv[0]} BUNDLE DIR")
    make_wheels(Path(sys.argv[1]), Path(sys.argv[2]))
