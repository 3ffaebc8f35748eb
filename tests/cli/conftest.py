import pytest

from tests.cli.command import Cli
from tests.support.server import Server


@pytest.fixture(scope="package")
def server():
    with Server("--shared_socket={folder}/lease") as running:
        yield running


@pytest.fixture
def cli(server):
    return Cli(server.address)
