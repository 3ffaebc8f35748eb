"""The bound of docs/operations.md holds, and memory goes back to the system."""

import contextlib
import time

import numpy as np
import pytest
from grpc import StatusCode

from tests.e2e.wire import MIB, SERVICE, TIMEOUT, Connection, announce, request_of
from tests.e2e.work import MAX_VOCAB, Work
from tests.python.support import wait_until
from tests.stress.memory import allowed_growth, cap_memory, flags_of, host_memory, limits_of
from tests.support.server import Server


def with_lists(**params):
    return request_of(np.zeros(MAX_VOCAB // 4), params)


# Each is about as large as the limits of its scale allow.
LARGEST = {
    "kept": lambda scale: Work(31 * scale, 128_256, output={"kept": True}).request,
    "top_n": lambda scale: (
        Work(31 * scale, 1 << 17, output={"logprobs": {"top_n": 1 << 17}}).request
    ),
    "samples": lambda scale: Work(200 * scale, 4, num_samples=16_384).request,
    "logits": lambda scale: request_of(np.zeros((7 * scale, 1 << 17))),
    "history": lambda scale: with_lists(prompt_token_ids=[1] * (scale * 1_300_000)),
    "bias": lambda scale: with_lists(logit_bias=dict.fromkeys(range(scale << 15), 1)),
    "params": lambda scale: request_of([1], *[{}] * (scale << 13), indices=[0] * (scale << 13)),
}


def burst(server, request, callers):
    """Returns how many were answered; the others must have been told to retry."""
    payload = request.SerializeToString()
    with contextlib.ExitStack() as stack:
        channels = [stack.enter_context(Connection(server.address)).channel for _ in range(callers)]
        methods = [channel.unary_unary(f"/{SERVICE}/Sample") for channel in channels]
        calls = [method.future(payload, TIMEOUT, announce(len(payload))) for method in methods]
        codes = [call.code() for call in calls]
    assert set(codes) <= {StatusCode.OK, StatusCode.UNAVAILABLE}, [c.details() for c in calls]
    return codes.count(StatusCode.OK)


def test_the_largest_requests_and_replies_stay_inside_the_bound(long):
    """On one server, since what one kind has freed may not suit the next."""
    scale = 8 if long else 1
    limits = limits_of(scale)
    with Server(*flags_of(limits)) as server:
        idle = host_memory(server, "VmRSS")
        cap_memory(server, allowed_growth(**limits))
        for name, build in LARGEST.items():
            # Requests that all grow at once may all be told to retry.
            assert any(burst(server, build(scale), callers=6) for _ in range(5)), name
            growth = host_memory(server, "VmHWM") - idle
            print(f"\n{name}: {growth:.0f} MiB above idle, bound {allowed_growth(**limits):.0f}")
            assert growth <= allowed_growth(**limits), name


# Fields of a SampleRequest that are far larger once parsed.
SWELLING = {
    "indices": (b"\x1a\x80\x80\xc0\x01" + bytes(3 * MIB), "once parsed"),
    "history": (with_lists(prompt_token_ids=[1] * (2 * MIB)).SerializeToString(), "once parsed"),
    "drafts": (b"\x3a\0" * MIB, "the number of drafts"),
    "params": (b"\x12\0" * MIB, "the number of params"),
    "unknown": (b"\x7a\0" * MIB, "unknown field"),
}


@pytest.mark.parametrize("name", SWELLING)
def test_a_request_that_would_swell_is_refused_unparsed(name):
    payload, cause = SWELLING[name]
    with Server(*flags_of(limits_of(1))) as server, Connection(server.address) as connection:
        before = host_memory(server, "VmHWM")
        assert cause in connection.send_bytes.future(payload, TIMEOUT).details()
        assert host_memory(server, "VmHWM") < before + 16


def test_memory_goes_back_after_bursts(long):
    request = request_of(np.zeros((60 if long else 16, MAX_VOCAB), np.float32), {"temperature": 0})
    with Server("--workers=2") as server:
        idle = host_memory(server, "RssAnon")
        for _ in range(3):
            assert burst(server, request, callers=4) > 0
        busy, began = host_memory(server, "RssAnon"), time.monotonic()
        assert host_memory(server, "VmHWM") > idle + 128
        wait_until(lambda: host_memory(server, "RssAnon") < idle + 80, 20)
        print(
            f"\n{idle:.0f} MiB idle, {busy:.0f} after the bursts, and"
            f" {host_memory(server, 'RssAnon'):.0f} after {time.monotonic() - began:.1f} s"
        )
