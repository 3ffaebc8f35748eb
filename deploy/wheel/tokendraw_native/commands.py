"""The commands that pip installs. Each becomes the program, so signals and exit codes are its."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def server() -> NoReturn:
    _become("tokendraw-server")


def cli() -> NoReturn:
    _become("tokendraw")


def _become(name: str) -> NoReturn:
    # Python ignores these two, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = str(Path(__file__).parent / "bin" / name)
    os.execv(program, [program, *sys.argv[1:]])
