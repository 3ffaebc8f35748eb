"""Copies each conda package's licence files into this Python's prefix, for notices.py.

A package leaves them in the package manager's cache, which may be cleaned at any time.
"""

import json
import shutil
import sys
from pathlib import Path


def keep_licenses(prefix: Path) -> None:
    partial = prefix / "package-licenses.part"
    shutil.rmtree(partial, ignore_errors=True)
    for path in prefix.glob("conda-meta/*.json"):
        package = json.loads(path.read_text())
        info = Path(package["link"]["source"]) / "info"
        if not info.is_dir():
            sys.exit(f"dev: the package cache no longer has {package['name']} and its licence")
        folder = partial / package["name"]
        folder.mkdir(parents=True)
        if (info / "licenses").is_dir():
            shutil.copytree(info / "licenses", folder / "licenses")
        if (info / "about.json").is_file():
            shutil.copy(info / "about.json", folder)
    partial.rename(prefix / "package-licenses")


if __name__ == "__main__":
    keep_licenses(Path(sys.prefix))
