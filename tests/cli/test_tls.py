"""The C++ client's TLS, through the CLI."""

import pytest

from tests.cli.command import Cli
from tests.e2e.test_tls import Authority, flags_for
from tests.support.server import Server

GREEDY = "sample", "--temperature=0", 0, 5, 1
QUICKLY = "--connect_timeout=300ms"


@pytest.fixture
def ours(tmp_path):
    return Authority(tmp_path / "ours").folder


@pytest.fixture
def theirs(tmp_path):
    return Authority(tmp_path / "theirs").folder


def trusting(folder, name="server"):
    return [f"--tls_ca={folder}/ca.pem", f"--tls_server_name={name}"]


def showing(folder):
    return [f"--tls_cert={folder}/client.pem", f"--tls_key={folder}/client.key"]


def test_the_server_must_prove_its_name(ours, theirs):
    with Server(*flags_for(ours, mutual=False)) as server:
        cli = Cli(server.address)
        assert cli(*GREEDY, *trusting(ours)).stdout == "1\n"
        for flags, cause in (
            (trusting(theirs), "certificate"),
            (trusting(ours, "another"), "verification"),
            (["--tls", "--tls_server_name=server"], "certificate"),
            ([], server.address),
        ):
            assert cause in cli(*GREEDY, QUICKLY, *flags, status=3).stderr.lower()
        assert server.metric("tokendraw_calls_total") == 1


def test_mutual_tls(ours, theirs):
    with Server(*flags_for(ours)) as server:
        cli, member = Cli(server.address), trusting(ours) + showing(ours)
        for stranger in (trusting(ours), trusting(ours) + showing(theirs)):
            assert cli(*GREEDY, QUICKLY, *stranger, status=3).stdout == ""
            assert cli("health", QUICKLY, *stranger, status=3).stdout == ""
        assert server.metric("tokendraw_calls_total") == 0
        assert cli(*GREEDY, *member).stdout == "1\n"
        assert cli("health", *member).stdout == "SERVING\n"
        cli("bench", "--transport=stream", "--vocab=8", "--duration=100ms", *member)
        assert server.metric("tokendraw_calls_total", method="stream", code="OK") > 0


def test_tls_never_falls_back_to_plain_text(cli, ours):
    assert cli(*GREEDY, QUICKLY, *trusting(ours), status=3).stdout == ""


def test_bad_files_exit_2(cli, ours):
    (ours / "garbage.pem").write_text("no PEM")
    assert "none.pem" in cli.refuses(f"--tls_ca={ours}/none.pem", 1)
    assert "together" in cli.refuses(showing(ours)[0], 1)
    assert "TLS files" in cli.refuses(f"--tls_ca={ours}/garbage.pem", 1)
