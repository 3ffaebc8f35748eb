"""What each release's own server answered to the cases. A recorded answer never changes.

`TOKENDRAW_BUNDLE=BUNDLE python -m tests.release.golden VERSION` records a new release from its
bundle.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.release.cases import CASES
from tests.release.releases import files_of
from tests.support.server import BUNDLE, ROOT, Server

LIBRARY = BUNDLE.resolve() / "lib/libtokendraw.so"


def table(version):
    return Path(__file__).with_name("golden") / f"{version}.jsonl"


def load(version):
    return dict(json.loads(line) for line in table(version).read_text().splitlines())


def assert_same(answers, recorded):
    """As text, in which a NaN equals itself."""
    assert list(answers) == list(recorded)
    changed = [name for name in recorded if json.dumps(answers[name]) != json.dumps(recorded[name])]
    assert not changed, f"{changed} changed:\n{answers[changed[0]]}\nwas\n{recorded[changed[0]]}"


def ask_released_client(release, server, ways, names):
    """The answers that each way gets. In another process, since this one has today's client."""
    source = release / "client/python/src"
    job = {
        "address": server.address,
        "socket": str(server.folder / "lease.sock"),
        "ways": list(ways),
        "names": list(names),
    }
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.release.python_user", json.dumps(job)],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(source), "TOKENDRAW_LIBRARY": str(LIBRARY)},
    )
    package, answers = json.loads(printed)
    assert Path(package).is_relative_to(source)
    return answers


def record(version):
    with Server() as server:
        assert server.metric("tokendraw_build_info", version=version), "it is another's bundle"
        answers = ask_released_client(files_of(version), server, ["inline"], CASES)["inline"]
    with table(version).open("x") as file:
        file.writelines(json.dumps(entry) + "\n" for entry in answers.items())


if __name__ == "__main__":
    record(*sys.argv[1:])
