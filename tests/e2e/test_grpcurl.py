"""grpcurl knows the server by reflection alone."""

import contextlib
import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.e2e.wire import SERVICE
from tests.e2e.work import Work
from tests.support.server import ROOT


@pytest.fixture
def address(servers):
    return servers("cpu").address


def grpcurl(address, *arguments, data=None):
    flags = ["-plaintext", "-max-time", "30", *(["-d", data] if data else [])]
    return subprocess.run(["grpcurl", *flags, address, *arguments], capture_output=True, text=True)


def examples_of(page):
    pattern = r"```sh\n(grpcurl.*?)```\s*```json\n(.*?)```"
    found = re.findall(pattern, (ROOT / page).read_text(), re.DOTALL)
    assert len(found) == (ROOT / page).read_text().count("```sh\ngrpcurl") > 0
    return [pytest.param(*pair, id=f"{page}-{number}") for number, pair in enumerate(found)]


def replies_in(text):
    """Only the layout may differ, and the order of a stream's replies."""
    return sorted(re.split(r"(?<=\})(?=\{)", "".join(text.split())))


@pytest.mark.parametrize(
    ("command", "shown"), [*examples_of("README.md"), *examples_of("docs/api.md")]
)
def test_the_docs_show_the_real_output(address, command, shown):
    assert command.count("localhost:50051") == 1
    command = command.replace("localhost:50051", address)
    done = subprocess.run(["sh", "-c", command], capture_output=True, text=True, timeout=30)
    assert done.returncode == 0, done.stderr
    assert replies_in(done.stdout) == replies_in(shown)


def test_reflection(address):
    assert {SERVICE, "grpc.health.v1.Health"} <= set(grpcurl(address, "list").stdout.split())
    methods = re.findall(r"rpc (\w+) \( (stream )?", grpcurl(address, "describe", SERVICE).stdout)
    assert sorted(methods) == [("GetInfo", ""), ("Sample", ""), ("SampleStream", "stream ")]


def test_reflections_threads_sleep_through_sampling_calls(servers, cpu):
    tasks = Path(f"/proc/{servers('cpu').process.pid}/task")

    def wake_ups():
        statuses = []
        for status in tasks.glob("*/status"):
            with contextlib.suppress(OSError):  # a thread may end meanwhile
                statuses.append(status.read_text())
        counts = [
            int(re.search(r"^voluntary_ctxt_switches:\s+(\d+)", status, re.MULTILINE)[1])
            for status in statuses
            if "grpcpp_sync" in status
        ]
        assert counts
        return sum(counts)

    work, before = Work(), wake_ups()
    for _ in range(500):
        work.run(cpu)
    assert wake_ups() - before < 50


def test_health(address):
    def check(service):
        return grpcurl(
            address, "grpc.health.v1.Health/Check", data=json.dumps({"service": service})
        )

    for service in ("", SERVICE, "liveness"):
        assert json.loads(check(service).stdout) == {"status": "SERVING"}
    assert "NotFound" in check("other").stderr


def test_get_info(address, cpu):
    info = json.loads(grpcurl(address, f"{SERVICE}/GetInfo").stdout)
    assert (info["backend"], info["version"]) == ("cpu", cpu.info().version)
    assert info["limits"]["maxVocab"] == 1 << 20


def test_non_finite_values_and_row_errors(address):
    logits = {"rows": 3, "vocab": 2, "values": ["-Infinity", 0, "NaN", 0, "Infinity", 9]}
    reply = json.loads(
        grpcurl(address, f"{SERVICE}/Sample", data=json.dumps({"logits": logits})).stdout
    )
    assert reply["tokenIds"] == [1, -1, 0]
    assert [(error["row"], error["reason"]) for error in reply["errors"]] == [
        (1, "REASON_NAN_LOGITS")
    ]


def test_a_mistake_is_explained(address):
    request = {"logits": {"values": [1, 2]}, "params": [{"top_p": 90}]}
    done = grpcurl(address, f"{SERVICE}/Sample", data=json.dumps(request))
    assert "InvalidArgument" in done.stderr
    assert "params[0].top_p is 90, but must be in [0, 1]" in done.stderr


def test_a_stream(address):
    steps = [
        {"id": 5 + peak, "request": {"logits": {"values": [0, 99 * peak]}}} for peak in (-1, 1)
    ]
    done = grpcurl(address, f"{SERVICE}/SampleStream", data="".join(map(json.dumps, steps)))
    replies = json.loads("[" + done.stdout.replace("}\n{", "},{") + "]")
    assert {reply["id"]: reply["response"]["tokenIds"] for reply in replies} == {"4": [0], "6": [1]}
