import ctypes
import functools
import os

import pytest


@functools.cache
def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        if os.environ.get("TOKENDRAW_REQUIRE_GPU"):
            pytest.fail("TOKENDRAW_REQUIRE_GPU is set, but no GPU is usable")
        pytest.skip("no GPU")


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param
