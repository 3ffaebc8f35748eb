"""Every way of finding libtokendraw.so finds the binding beside it."""

import subprocess
import sys

import pytest
import tokendraw

from tests.python.support import LIBRARY
from tests.support.server import BUNDLE, ROOT

PROGRAM = """
import numpy, tokendraw
print(tokendraw.CpuSampler().sample(numpy.eye(2, dtype="float32"), temperature=0).token_ids)
"""


def run(program, **environment):
    """In a fresh process, which has loaded no library yet."""
    command = [sys.executable, "-c", program]
    folder = ROOT / "client/python/src"
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("variable", "value"),
    [("TOKENDRAW_LIBRARY", LIBRARY), ("PATH", BUNDLE / "bin"), ("LD_LIBRARY_PATH", LIBRARY.parent)],
)
def test_the_environment_can_name_the_library(variable, value):
    assert run(PROGRAM, **{variable: str(value)}) == "[0 1]\n"


def test_the_native_package_is_found(tmp_path):
    (tmp_path / "tokendraw_native").mkdir()
    (tmp_path / "tokendraw_native/lib").symlink_to(LIBRARY.parent)
    assert run(PROGRAM, PYTHONPATH=str(tmp_path)) == "[0 1]\n"


def test_the_library_loads_after_pytorch_has_loaded_the_systems_cxx_runtime():
    pytest.importorskip("torch")
    program = f"import torch{PROGRAM}tokendraw.CudaSampler().sample(torch.zeros(3))"
    first, *_, last = run(program, PATH=str(BUNDLE / "bin")).splitlines()
    assert first == "[0 1]" and "CudaSampler takes CUDA tensors" in last


def test_a_missing_library_says_where_to_find_it(tmp_path):
    with pytest.raises(tokendraw.Error, match=r"install tokendraw-native.*TOKENDRAW_LIBRARY"):
        tokendraw.CudaSampler(tmp_path / "libtokendraw.so")
