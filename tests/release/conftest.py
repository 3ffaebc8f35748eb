import pytest

from tests.release import golden
from tests.release.releases import COMMITS, files_of
from tests.support.server import Server


@pytest.fixture(scope="session", params=COMMITS)
def version(request):
    return request.param


@pytest.fixture(scope="session")
def release(version):
    """The folder with the release's sources."""
    return files_of(version)


@pytest.fixture(scope="session")
def recorded(version):
    """What the release's server answered, by the name of the case."""
    return golden.load(version)


@pytest.fixture(scope="module")
def server(backend):
    with Server("--shared_socket={folder}/lease.sock", backend=backend) as running:
        yield running
