import base64
import datetime
import json
import re
import time

import numpy as np
from grpc import StatusCode
from tokendraw.v1 import sampler_pb2 as pb

from tests.e2e.buffers import HostBuffer
from tests.e2e.wire import Connection, fails, request_of
from tests.e2e.work import Work
from tests.python.support import SHARED_FLAG, lease_socket
from tests.support.server import Server


def make_a_mistake(connection):
    with fails(StatusCode.INVALID_ARGUMENT):
        connection.sample(request_of([1], {"top_p": 90}))


def test_every_line_is_json():
    odd_path = '--listen=unix:{folder}/a"b\\c,127.0.0.1:0'
    with Server("--log_format=json", odd_path) as server:
        with Connection(re.search(r"127\.0\.0\.1:\d+", server.log())[0]) as connection:
            make_a_mistake(connection)
        server.process.terminate()
        assert server.process.wait(10) == 0
        entries = [json.loads(line) for line in server.log().splitlines()]
    for entry in entries:
        assert list(entry) == ["time", "level", "message"]
        assert datetime.datetime.fromisoformat(entry["time"]).tzinfo == datetime.timezone.utc
    assert any('a"b\\c' in entry["message"] for entry in entries)
    assert [entry["level"] for entry in entries if "top_p is 90" in entry["message"]] == ["warning"]
    assert entries[-1]["message"] == "stopped"


def test_warnings_are_rate_limited_and_the_rest_counted():
    with Server() as server, Connection(server.address) as connection:
        began = time.monotonic()
        for _ in range(300):
            make_a_mistake(connection)
        seconds = time.monotonic() - began
        time.sleep(1.05)
        make_a_mistake(connection)
        log = server.log()
    logged = log.count("top_p is 90")
    assert logged <= 10 * (seconds + 1) + 1
    assert logged + sum(map(int, re.findall(r"(\d+) more warnings", log))) == 301


def test_calls_that_succeed_and_lines_below_the_level_are_not_logged():
    with Server("--log_level=warning") as server, Connection(server.address) as connection:
        Work().run(connection)
        assert server.log() == ""
        make_a_mistake(connection)
        assert len(server.log().splitlines()) == 1


def test_logs_hold_no_logits_or_buffer_ids():
    data = b"SECRET!A" * 30
    row = np.frombuffer(data, np.float32)
    with (
        Server(SHARED_FLAG, "--log_level=debug") as server,
        Connection(server.address) as connection,
    ):
        time.sleep(1)  # Start-up may have used up the first second's lines.
        bad = request_of(row, {"top_k": -7})
        with HostBuffer(lease_socket(server)) as buffer:
            connection.sample(request_of(row))
            as_values = pb.SampleRequest(logits={"values": row, "rows": 7, "vocab": 7})
            for request in (bad, as_values, buffer.place(bad), buffer.refer(bad, 1)):
                with fails(StatusCode.INVALID_ARGUMENT):
                    connection.sample(request)
            with fails(StatusCode.INVALID_ARGUMENT):
                connection.send_bytes(bad.SerializeToString()[:100])
        log = server.log()
    assert log.count("INVALID_ARGUMENT") == 5
    assert f"{row[1]:.6f}"[:6] not in re.sub(r"\d\d:\d\d:\d\d\.\d+", "", log)
    for secret in (data[:6], buffer.id[:6]):
        for spelling in (secret.hex(), base64.b64encode(secret).decode(), repr(secret)[2:-1]):
            assert spelling not in log


def test_connections_to_a_unix_socket_are_separate_callers():
    with Server("--listen=unix:{folder}/grpc") as server:
        first, second = (Connection(f"unix:{server.folder}/grpc") for _ in range(2))
        for connection in (first, second, first):
            make_a_mistake(connection)
        callers = re.findall(r"a call from (\S+) failed", server.log())
    assert callers[0] == callers[2] != callers[1]
