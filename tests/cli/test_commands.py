"""What sample, info and health print, and their exit statuses."""

import json
import signal
import subprocess
import time

import numpy as np
import pytest
import tokendraw

from tests.cli.command import BINARY, Cli
from tests.python.support import wait_until
from tests.support.ports import free_port
from tests.support.server import Server


@pytest.mark.parametrize(
    "arguments",
    [["-1.5", "2", "-inf"], ["-1.5,2,-inf"], ["-1.5,", "2,", "-inf"], ["[-1.5, 2, -inf]"]],
)
def test_numbers_as_arguments(cli, arguments):
    cli.assert_reads([-1.5, 2, -np.inf], *arguments)


def test_probabilities(cli):
    done = cli("sample", "--probabilities", "--explain", "--json", 0.25, 0, 0.75)
    kept = json.loads(done.stdout)["details"][0]["kept"]
    assert kept["tokenIds"] == [0, 2]
    assert kept["probs"] == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize(
    "params",
    [{"temperature": 0}, {"temperature": 0.5, "top_k": 20, "top_p": 0.8}, {"min_p": 0.2}],
)
def test_tokens_equal_the_python_clients(cli, tmp_path, params):
    """The batch is large enough to be split."""
    logits = np.random.default_rng(1).normal(size=(16, 50257)).astype(np.float32)
    np.save(tmp_path / "logits.npy", logits)
    params = params | {"seed": 7, "offset": 3, "num_samples": 2}
    with tokendraw.Client(cli.address) as client:
        expected = client.sample(logits, **params).token_ids
    flags = [f"--{name}={value}" for name, value in params.items()]
    printed = cli("sample", *flags, tmp_path / "logits.npy").stdout
    assert printed == "".join(f"{first} {second}\n" for first, second in expected)


def test_filter_order_and_the_spellings_of_flags(cli):
    def kept(*flags):
        done = cli("sample", "--json", "--explain", "--top-k", 2, "--top_p=0.6", *flags, 1, 0.5, 0)
        return json.loads(done.stdout)["details"][0]["kept"]["tokenIds"]

    assert kept() == [0]
    assert kept("--filter_order=joint") == [0, 1]


def test_json_reports_a_fresh_seed_that_repeats_the_draw(cli):
    arguments = "sample", "--json", "--num_samples=64", 1, 1, 1, 1
    first, second = (json.loads(cli(*arguments).stdout) for _ in range(2))
    assert first["tokenIds"] != second["tokenIds"]
    assert json.loads(cli(*arguments, "--seed", first["details"][0]["seed"]).stdout) == first


def test_explain_charts_the_kept_set(cli):
    arguments = "sample", "--top_k=2", "--seed=7", 2, 3, 1, 2
    title, *bars, cutoff = cli(*arguments, "--explain").stdout.splitlines()
    assert title == "row 0 (seed 7, stream 0)"
    assert [(*bar.split()[:2], bar.count("█")) for bar in bars] == [
        ("1", "57.612%", 40),
        ("0", "21.194%", 15),
        ("3", "21.194%", 15),
    ]
    assert [bar.split()[0] for bar in bars if "<- drawn" in bar] == cli(*arguments).stdout.split()
    assert cutoff.endswith("cutoff 2: 3 of 4 tokens kept")


def test_explain_shortens_a_long_chart_but_shows_the_draw(cli):
    arguments = "sample", "--seed=7", *[0] * 1000
    lines = cli(*arguments, "--explain").stdout.splitlines()
    assert len(lines) == 24
    assert lines[-3].split()[0] == cli(*arguments).stdout.strip()
    assert lines[-2].endswith("97.900% in 979 more")


def test_a_failed_row_exits_1_and_spares_the_others(cli):
    rows = "2.5 nan\n2.5 3.5\n-inf -inf\n"
    done = cli("sample", "--temperature=0", stdin=rows, status=1)
    assert done.stdout == "-1\n1\n-1\n"
    assert all(part in done.stderr for part in ("row 0: ", "row 2: ", "2 of 3 rows failed"))
    assert cli("sample", "--explain", stdin=rows, status=1).stdout.count("cutoff") == 1
    errors = json.loads(cli("sample", "--json", stdin=rows, status=1).stdout)["errors"]
    assert [error["row"] for error in errors] == [0, 2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["draw"], '"draw"'),
        (["sample", "--topk=2", 1], "--topk"),
        (["sample", "--batch=2", 1], "--batch"),
        (["sample", "--top_k=two", 1], '--top_k cannot be "two"'),
        (["sample", 1, "--seed"], "--seed"),
        (["sample", "--top_p=1.5", 1], "top_p"),
        (["sample", "--filter_order=best", 1], "top_k_first"),
        (["sample", "--delimiter=|", 1], "--delimiter"),
        (["sample", 1, "two"], 'field 2 is "two"'),
        (["sample", "missing.npy"], "missing.npy: No such file"),
        (["sample", "a.npy", "b.npy"], "one file"),
        (["info", "now"], '"now"'),
    ],
)
def test_bad_arguments_exit_2(cli, arguments, cause):
    assert cause in cli(*arguments, status=2).stderr


def test_sample_does_not_wait_for_a_terminal(cli):
    done, shown = cli.on_a_terminal("sample")
    assert done.returncode == 2
    assert "give logits" in shown


@pytest.mark.parametrize("arguments", [["sample", 1], ["info"], ["health"], ["bench", "--vocab=8"]])
def test_an_unreachable_server_exits_3_promptly(arguments):
    address, began = f"127.0.0.1:{free_port()}", time.monotonic()
    assert address in Cli(address)(*arguments, "--connect_timeout=100ms", status=3).stderr
    assert time.monotonic() - began < 3


def test_a_hung_or_draining_server_exits_3():
    with Server("--drain_delay=20s") as server:
        cli = Cli(server.address)
        server.process.send_signal(signal.SIGSTOP)
        assert server.address in cli("sample", "--timeout=200ms", 1, status=3).stderr
        server.process.send_signal(signal.SIGCONT)
        server.process.terminate()
        wait_until(lambda: server.metric("tokendraw_ready") == 0)
        assert cli("health", status=3).stdout == ""


def test_a_request_past_the_limit_that_info_reports_exits_4():
    with Server("--max_request_bytes=1000") as server:
        cli = Cli(server.address)
        assert "max_request_bytes  1000\n" in cli("info").stdout
        assert "1000" in cli("sample", *[0] * 500, status=4).stderr


def test_lost_output_exits_4(cli):
    with open("/dev/full", "wb") as full:
        for arguments in (["sample", 1], ["sample", "--json", "--num_samples=9000", 1], ["health"]):
            assert subprocess.run(cli.words(*arguments), stdout=full, timeout=30).returncode == 4


def test_info(cli):
    table = dict(line.split(maxsplit=1) for line in cli("info").stdout.splitlines())
    info = json.loads(cli("info", "--json").stdout)
    assert table["backend"].split()[0] == info["backend"] == "cpu"
    assert int(table["max_vocab"]) == int(info["limits"]["maxVocab"]) >= 2**20
    assert cli("--version").stdout == f"tokendraw {info['version']}\n"


def test_health(cli):
    assert cli("health").stdout == "SERVING\n"
    assert json.loads(cli("health", "--json").stdout) == {"status": "SERVING"}


def test_help_lists_flags_and_exit_statuses():
    text = subprocess.check_output([BINARY, "--help"], text=True, timeout=30)
    assert all(part in text for part in ("--top_k", "--explain", "--rate", "Exit status"))
