"""The releases that today's build must keep working with, and their files.

`python -m tests.release.releases` fills the cache, and prints each release's folder.
"""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path

from tests.support.server import ROOT

COMMITS = {"0.1.0": "d01d17d56772e060372fdfad09ea4994b657bc5f"}
# A copy of the checkout without its history, as on a GPU machine, finds the files here.
CACHE = ROOT / "out" / "data" / "releases"


def files_of(version: str) -> Path:
    folder = CACHE / version
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        # Parallel test processes must never see half a release.
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            partial = Path(scratch, version)
            partial.mkdir()
            subprocess.run(["tar", "-x"], input=_archive(version), cwd=partial, check=True)
            try:
                partial.rename(folder)
            except OSError:
                if not folder.exists():
                    raise
    return folder


def _archive(version: str) -> bytes:
    done = subprocess.run(["git", "archive", COMMITS[version]], cwd=ROOT, capture_output=True)
    if done.returncode:
        raise RuntimeError(
            f"the history lacks release {version}, commit {COMMITS[version]}: run "
            f"`git fetch --unshallow`, or copy {CACHE.relative_to(ROOT)} from a full clone\n"
            + done.stderr.decode()
        )
    return done.stdout


if __name__ == "__main__":
    for version in COMMITS:
        print(files_of(version))
