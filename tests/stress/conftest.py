import pytest

from tests.e2e.fixtures import connection, cpu, server, servers  # noqa: F401


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.long)], ids=["short", "long"])
def long(request):
    return request.param
