import grpc
import pytest
from grpc import StatusCode

from tests.e2e.launch import exit_of
from tests.e2e.wire import SERVICE, Connection, fails
from tests.e2e.work import Work
from tests.python.support import wait_until
from tests.python.test_tls import issue
from tests.support.ports import free_port
from tests.support.server import Server


class Authority:
    """Issues a server's and a client's certificate into a folder."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder, signer = folder, issue(folder, "ca")
        issue(folder, "server", signer)
        issue(folder, "client", signer)

    def __getitem__(self, name):
        return (self.folder / name).read_bytes()


@pytest.fixture
def ours(tmp_path):
    return Authority(tmp_path / "ours")


@pytest.fixture
def theirs(tmp_path):
    return Authority(tmp_path / "theirs")


def flags_for(folder, mutual=True):
    flags = [f"--tls_cert={folder}/server.pem", f"--tls_key={folder}/server.key", "--tls_reload=1s"]
    return flags + [f"--tls_client_ca={folder}/ca.pem"] * mutual


def connect(server, trusting, showing=None):
    identity = (showing["client.key"], showing["client.pem"]) if showing else ()
    credentials = grpc.ssl_channel_credentials(trusting["ca.pem"], *identity)
    return Connection(server.address, credentials, [("grpc.ssl_target_name_override", "server")])


def is_served(connection):
    with connection:
        try:
            Work().run(connection)
        except grpc.RpcError as error:
            assert error.code() == StatusCode.UNAVAILABLE
            return False
        return True


def test_tls(ours, theirs):
    with Server(*flags_for(ours.folder, mutual=False)) as server:
        assert is_served(connect(server, ours))
        assert not is_served(connect(server, theirs))
        assert not is_served(Connection(server.address))


def test_a_client_without_a_valid_certificate_gets_nothing(ours, theirs):
    with Server(*flags_for(ours.folder)) as server:
        for stranger in (connect(server, ours), connect(server, ours, theirs)):
            with stranger:
                for ask in (stranger.info, stranger.serving, lambda c=stranger: Work().run(c)):
                    with fails(StatusCode.UNAVAILABLE):
                        ask()
        assert server.metric("tokendraw_calls_total") == 0
        with connect(server, ours, ours) as member:
            Work().run(member)
            Work().run(member.stream())


def test_new_files_take_over_without_a_restart(tmp_path, ours, theirs):
    """Kubernetes swaps a link in the same way when it updates a secret."""
    (tmp_path / "live").symlink_to(ours.folder)
    with Server(*flags_for(tmp_path / "live")) as server, connect(server, ours, ours) as old:
        stream = old.stream()
        Work().run(stream)
        assert not is_served(connect(server, theirs, theirs))
        (tmp_path / "next").symlink_to(theirs.folder)
        (tmp_path / "next").replace(tmp_path / "live")
        wait_until(lambda: is_served(connect(server, theirs, theirs)))
        assert not is_served(connect(server, theirs, ours))
        assert not is_served(connect(server, ours, theirs))
        Work().run(stream)


def test_a_broken_renewal_is_logged_and_can_be_repaired(ours):
    with Server(*flags_for(ours.folder)) as server, connect(server, ours, ours) as old:
        Work().run(old)
        key = ours["server.key"]
        (ours.folder / "server.key").write_bytes(key[:100])
        wait_until(lambda: "warning" in server.log())
        Work().run(old)
        assert not is_served(Connection(server.address))
        (ours.folder / "server.key").write_bytes(key)
        wait_until(lambda: is_served(connect(server, ours, ours)))


@pytest.mark.parametrize("damage", ["garbage", "another key", "missing", "garbage authority"])
def test_broken_files_stop_the_start(ours, theirs, damage):
    broken = ours.folder / ("ca.pem" if damage == "garbage authority" else "server.key")
    broken.write_bytes(theirs["server.key"] if damage == "another key" else b"no PEM")
    if damage == "missing":
        broken.unlink()
    status, output = exit_of("--backend=cpu", *flags_for(ours.folder))
    assert status > 0
    assert "TLS" in output


def test_the_probe_port_is_plain_and_serves_health_only(ours):
    address = f"127.0.0.1:{free_port()}"
    flags = *flags_for(ours.folder), f"--probe_listen={address}", "--drain_delay=20s"
    with Server(*flags) as server, Connection(address) as probe:
        assert probe.serving() and probe.serving(SERVICE)
        for ask in (probe.info, lambda: Work().run(probe), lambda: Work().run(probe.stream())):
            with fails(StatusCode.UNIMPLEMENTED):
                ask()
        server.process.terminate()
        wait_until(lambda: not probe.serving())
        assert probe.serving("liveness")
