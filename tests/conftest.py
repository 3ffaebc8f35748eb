import ctypes
import functools
import os
from pathlib import Path

import pytest


@functools.cache
def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


@pytest.fixture
def client_on_child_path(monkeypatch):
    """pytest's own `pythonpath` does not reach the Python processes that a test starts."""
    source = Path(__file__).parents[1] / "client" / "python" / "src"
    monkeypatch.setenv("PYTHONPATH", str(source), prepend=os.pathsep)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        if os.environ.get("TOKENDRAW_REQUIRE_GPU"):
            pytest.fail("TOKENDRAW_REQUIRE_GPU is set, but no GPU is usable")
        pytest.skip("no GPU")


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param
