"""Callers that stop in the middle of a request or a reply give way."""

import contextlib
import time

import numpy as np
from grpc import StatusCode

from tests.e2e.wire import MIB, TIMEOUT, Connection, announce, fails, pushback_ms, request_of
from tests.e2e.work import Work, steady_caller, wait_until_idle, wordy_work
from tests.python.support import wait_until
from tests.stress.half_sent import HalfSender
from tests.support.server import Server


def test_frozen_uploads_give_way_to_a_batch():
    """The batch is one call, since a client's parts are small enough to find room at once."""
    payload = request_of(np.eye(64, 128_256), {"temperature": 0}).SerializeToString()
    with Server("--workers=2") as server, contextlib.ExitStack() as stack:
        caller = stack.enter_context(Connection(server.address))
        for _ in range(3):
            sender = stack.enter_context(HalfSender(server.address))
            assert sender.begin("Sample", 255 * MIB, MIB, announce(255 * MIB)) == MIB
        wait_until(lambda: server.metric("tokendraw_pending_bytes") == 3 * 255 * MIB)
        began = time.monotonic()
        while True:
            call = caller.send_bytes.future(payload, TIMEOUT, announce(len(payload)))
            if call.code() != StatusCode.UNAVAILABLE:
                break
            time.sleep(pushback_ms(call) / 1000)
        assert call.result().token_ids == list(range(64))
        seconds = time.monotonic() - began
        print(f"\nbeside three frozen uploads, a batch took {seconds:.2f} s")
        assert seconds < 5
        assert server.metric("tokendraw_refusals_total", reason="slow_upload") > 0


def test_a_slow_upload_is_left_alone_while_nobody_waits():
    with Server() as server, HalfSender(server.address) as sender, steady_caller(server):
        sender.begin("Sample", 2 * MIB, MIB, announce(2 * MIB))
        time.sleep(1.3)
        assert server.metric("tokendraw_pending_bytes") >= 2 * MIB
        assert server.metric("tokendraw_refusals_total") == 0


def test_a_call_whose_reply_is_never_read_is_cancelled():
    """A client's flow control stops the reply, because nothing here ever widens its window."""
    payload = wordy_work().request.SerializeToString()
    with Server("--max_calls=1") as server, HalfSender(server.address) as deaf:
        deaf.send("Sample", payload)
        wait_until(lambda: server.metric("tokendraw_calls_total", code="OK") == 1)
        began = time.monotonic()
        with Connection(server.address) as other:
            with fails(StatusCode.UNAVAILABLE, "--max_calls"):
                Work().run(other)
            wait_until(lambda: deaf.read(0.1) and deaf.ended, 40)
            assert time.monotonic() - began > 25
            wait_until_idle(server)
            Work().run(other)
