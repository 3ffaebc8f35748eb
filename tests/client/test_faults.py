"""The same faults for the Python and the C++ client, which must meet them alike."""

import contextlib
import itertools
import signal
import socket
import time
from types import SimpleNamespace

import numpy as np
import pytest
import tokendraw
from grpc import StatusCode

from tests.client.callers import PARTS, WAYS, for_all, meanwhile, open_caller, open_callers
from tests.python.support import SHARED_FLAG, freeze, lease_socket, random_logits, restarting
from tests.support.scripted import HANG_UP, RESET, TOKEN, ScriptedServer, refusal
from tests.support.server import Server

LOGITS = random_logits()
ROW = np.array([0, 2, 1], np.float32)
GRPC_WAYS = [way for way in WAYS if "shared" not in way]
SPLIT_WAYS = [way for way in WAYS if "split" in way]
# For a batch that is too small to split, these add nothing.
WHOLE_WAYS = [way for way in WAYS if "split" not in way]


@pytest.fixture
def server():
    with Server(SHARED_FLAG) as running:
        yield running


@pytest.fixture(scope="module")
def expected():
    """The tokens of LOGITS with seed 1 at offset 0."""
    with Server() as running, tokendraw.Client(running.address) as client:
        return client.sample(LOGITS, seed=1, offset=0).token_ids.tolist()


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def silent_listener():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        yield SimpleNamespace(address=f"127.0.0.1:{silent.getsockname()[1]}")


@pytest.fixture
def dead_proxy(monkeypatch, closed_port):
    """Sets the variable that it is called with."""
    for name in ("grpc_proxy", "https_proxy", "http_proxy", "no_grpc_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    return lambda variable: monkeypatch.setenv(variable, f"http://user:secret@{closed_port}")


@contextlib.contextmanager
def scripted_for_each(ways, script, **settings):
    """Callers, each with a `server` of its own."""
    with contextlib.ExitStack() as stack:
        servers = {way: stack.enter_context(ScriptedServer(script)) for way in ways}
        callers = stack.enter_context(open_callers(servers, **settings))
        for caller in callers:
            caller.server = servers[caller.way]
        yield callers


def assert_failed(outcome, code, *words):
    assert (outcome.code, outcome.tokens) == (code, []), outcome
    assert all(word in outcome.message for word in words), outcome


def assert_unreachable(caller, outcome, *words):
    assert_failed(outcome, StatusCode.UNAVAILABLE, *words)
    assert "cannot reach" in outcome.message or caller.way == "cpp-shared-stream"


def test_a_large_unseeded_request_is_resent_unchanged_after_the_pushback():
    def check(caller):
        outcome, server = caller.call(LOGITS[:2]), caller.server
        assert outcome.tokens == [TOKEN] * 2, outcome
        first, second, third = server.requests
        assert first == second == third
        assert first.params[0].HasField("seed") and first.params[0].HasField("offset")
        assert first.params[0].seed == outcome.seed or not caller.is_python
        assert np.diff(server.times).min() >= 1.1
        if "unary" in caller.way:
            assert server.headers[0]["tokendraw-request-bytes"] == str(first.ByteSize())

    # A busy server is not an unreachable one, however long it asks the caller to wait.
    busy = [refusal(StatusCode.UNAVAILABLE, 1100)] * 2
    with scripted_for_each(WHOLE_WAYS, busy, connect_timeout=1) as callers:
        for_all(callers, check)


@pytest.mark.parametrize("way", WHOLE_WAYS)
def test_a_request_is_resent_unchanged_after_a_hang_up(way):
    script = [refusal(StatusCode.UNAVAILABLE, 150), HANG_UP]
    with ScriptedServer(script) as server, open_caller(way, server, timeout=5) as caller:
        assert caller.tokens(ROW) == [TOKEN]
    first, second, third = server.requests
    assert first == second == third
    assert server.times[1] - server.times[0] >= 0.15
    if "shared" in way:
        first, second, _ = server.local_steps
        assert 5001 >= first.timeout_ms >= second.timeout_ms + 150
        assert server.leases == 2


def test_the_deadline_covers_every_retry():
    def check(caller):
        outcome = caller.call(ROW)
        assert_failed(outcome, StatusCode.DEADLINE_EXCEEDED, caller.server.address)
        assert outcome.seconds < 3
        # The pauses double from 10 ms, less up to a half.
        assert 2 <= len(caller.server.requests) <= 9

    busy = itertools.repeat(refusal(StatusCode.UNAVAILABLE))
    with scripted_for_each(WHOLE_WAYS, busy, timeout=1.5) as callers:
        for_all(callers, check)


@pytest.mark.parametrize("way", WHOLE_WAYS)
def test_a_pushback_past_the_deadline_ends_the_call_at_once(way):
    busy = [refusal(StatusCode.UNAVAILABLE, 60_000)]
    with ScriptedServer(busy) as server, open_caller(way, server) as caller:
        outcome = caller.call(ROW)
    assert_failed(outcome, StatusCode.DEADLINE_EXCEEDED, server.address, "scripted")
    assert outcome.seconds < 5
    assert len(server.requests) == 1


@pytest.mark.parametrize("way", WHOLE_WAYS)
def test_other_failures_are_final_and_keep_the_connection(way):
    codes = [StatusCode.RESOURCE_EXHAUSTED, StatusCode.INVALID_ARGUMENT, StatusCode.INTERNAL]
    with ScriptedServer(map(refusal, codes)) as server, open_caller(way, server) as caller:
        for attempts, code in enumerate(codes, 1):
            assert_failed(caller.call(ROW), code, "scripted")
            assert len(server.requests) == attempts
        assert caller.tokens(ROW) == [TOKEN]
    assert (server.leases, len(server.peers)) == ((1, 0) if "shared" in way else (0, 1))


@pytest.mark.parametrize("way", [way for way in GRPC_WAYS if way in WHOLE_WAYS])
def test_a_reset_for_want_of_buffers_is_retried(way):
    with ScriptedServer([RESET]) as server, open_caller(way, server) as caller:
        assert caller.tokens(ROW) == [TOKEN]
    first, second = server.requests
    assert first == second


@pytest.mark.parametrize("way", SPLIT_WAYS)
def test_parts_travel_over_separate_connections_and_are_retried_alone(way):
    busy = [refusal(StatusCode.UNAVAILABLE)]
    with ScriptedServer(busy) as server, open_caller(way, server) as caller:
        assert caller.tokens(LOGITS) == [TOKEN] * len(LOGITS)
    assert (len(server.peers), len(server.requests)) == (PARTS, PARTS + 1)
    assert all(len(request.logits.data) >= 1 << 20 for request in server.requests)


def test_parts_back_off_at_the_same_time():
    def check(caller):
        assert caller.tokens(LOGITS) == [TOKEN] * len(LOGITS)
        parts = [request.params[0].stream for request in caller.server.requests]
        rounds = np.sort(np.reshape(parts, (3, PARTS))).tolist()
        assert rounds == [sorted(set(parts))] * 3, "a part was sent twice while another waited"

    busy = [refusal(StatusCode.UNAVAILABLE, 1000)] * 2 * PARTS
    with scripted_for_each(SPLIT_WAYS, busy) as callers:
        for_all(callers, check)


def test_an_oversized_request_fails_alone():
    def check(caller):
        assert_failed(caller.call(LOGITS), StatusCode.RESOURCE_EXHAUSTED, "1048576")
        assert caller.tokens(LOGITS[0], temperature=0) == [LOGITS[0].argmax()]

    with (
        Server(SHARED_FLAG, "--max_request_bytes=1048576") as server,
        open_callers(dict.fromkeys(WAYS, server)) as callers,
    ):
        for_all(callers, check)


def test_an_unreachable_server_is_named(closed_port, tmp_path):
    def check(caller):
        place = str(lease_socket(nobody)) if "shared" in caller.way else nobody.address
        assert_unreachable(caller, caller.call(LOGITS), place)

    nobody = SimpleNamespace(address=closed_port, folder=tmp_path)
    with open_callers(dict.fromkeys(WAYS, nobody), connect_timeout=0.2) as callers:
        for_all(callers, check)


def test_a_listener_that_never_answers_counts_as_unreachable(silent_listener):
    def check(caller):
        outcome = caller.call(LOGITS)
        assert_unreachable(caller, outcome, silent_listener.address)
        assert 2 <= outcome.seconds < 3.8

    with open_callers(dict.fromkeys(GRPC_WAYS, silent_listener), connect_timeout=2) as callers:
        for_all(callers, check)


def test_a_deadline_that_passes_while_connecting_is_a_deadline(silent_listener):
    def check(caller):
        assert_failed(caller.call(LOGITS), StatusCode.DEADLINE_EXCEEDED, silent_listener.address)

    with open_callers(dict.fromkeys(GRPC_WAYS, silent_listener), timeout=1) as callers:
        for_all(callers, check)


@pytest.mark.parametrize("way", WAYS)
def test_a_restart_between_calls_changes_no_token(server, expected, way):
    # Less than the 5 s that gRPC may take to connect again if no thread is waiting for it.
    with open_caller(way, server, connect_timeout=4.5) as caller:
        assert caller.tokens(LOGITS, seed=1, offset=0) == expected
        with restarting(server):
            assert caller.tokens(LOGITS, seed=1, offset=0) == expected


def test_a_kill_with_calls_in_flight_and_a_drain_change_no_token(server, expected):
    def check(caller):
        assert caller.tokens(LOGITS, seed=1, offset=0) == expected

    def check_until_restarted(caller):
        while server.process is draining:
            check(caller)
        check(caller)

    with open_callers(dict.fromkeys(WAYS, server)) as callers:
        for_all(callers, check)
        freeze(server)
        with meanwhile(callers, check):
            time.sleep(0.5)
            server.kill()
            server.start()
        draining = server.process
        with meanwhile(callers, check_until_restarted):
            try:
                draining.terminate()
                assert draining.wait(30) == 0
            finally:
                server.start()


def test_a_frozen_server_costs_one_deadline_and_its_late_reply_answers_no_other_call(server):
    def draws(token):
        def check(caller):
            assert caller.tokens(np.eye(3)[token], temperature=0) == [token]

        return check

    def expires(caller):
        outcome = caller.call(LOGITS if "split" in caller.way else np.eye(3)[1], temperature=0)
        assert_failed(outcome, StatusCode.DEADLINE_EXCEEDED, server.address)
        assert "within 2 s" in outcome.message
        assert 1.9 < outcome.seconds < 3.8

    with open_callers(dict.fromkeys(WAYS, server), timeout=2) as callers:
        for_all(callers, draws(0))
        freeze(server)
        for_all(callers, expires)
        for_all(callers, expires)  # on a new stream or lease
        server.process.send_signal(signal.SIGCONT)
        for_all(callers, draws(2))


def test_a_frozen_replica_is_left_within_10_seconds(server, expected):
    def call(caller):
        if "split" in caller.way:
            assert caller.tokens(LOGITS, seed=1, offset=0) == expected
        else:
            assert caller.tokens(ROW, temperature=0) == [1]

    def leaves(caller):
        call(caller)
        assert 1 < time.monotonic() - frozen_at < 10

    def stays_away(caller):
        for _ in range(6):
            started = time.monotonic()
            call(caller)
            assert time.monotonic() - started < 3

    with Server() as spare:
        # It joins late, so that every caller has a call or a stream on the one that freezes.
        spare.kill()
        replicas = SimpleNamespace(address=f"ipv4:{server.address},{spare.address}")
        with open_callers(dict.fromkeys(GRPC_WAYS, replicas)) as callers:
            for_all(callers, call)
            freeze(server)
            frozen_at = time.monotonic()
            with meanwhile(callers, leaves):
                time.sleep(1)
                spare.start()
            for_all(callers, stays_away)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "dns:///localhost", "ipv4:127.0.0.1"])
def test_loopback_ignores_a_proxy(server, dead_proxy, host):
    def check(caller):
        assert caller.tokens(ROW, temperature=0) == [1]

    dead_proxy("grpc_proxy")
    dead_proxy("https_proxy")
    named = SimpleNamespace(address=server.address.replace("127.0.0.1", host))
    with open_callers(dict.fromkeys(GRPC_WAYS, named), connect_timeout=2) as callers:
        for_all(callers, check)


@pytest.mark.parametrize("variable", ["https_proxy", "grpc_proxy"])
def test_a_failure_through_a_proxy_says_so(dead_proxy, closed_port, variable):
    def check(caller):
        outcome = caller.call(ROW)
        assert_unreachable(caller, outcome, far.address, "through the proxy", f"${variable}")
        assert f"proxy {closed_port}" in outcome.message or not caller.is_python
        assert "secret" not in outcome.message

    dead_proxy(variable)
    # Only the proxy would look this name up.
    far = SimpleNamespace(address="sampler.invalid:50051")
    with open_callers(dict.fromkeys(GRPC_WAYS, far), connect_timeout=0.2) as callers:
        for_all(callers, check)
