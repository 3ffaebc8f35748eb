"""Handles and events, which only CUDA buffers have."""

import contextlib
import time

import numpy as np
import pytest
from grpc import StatusCode

from tests.e2e import cuda_driver
from tests.e2e.buffers import DeviceBuffer
from tests.e2e.fixtures import EVENT_TIMEOUT, on_gpu
from tests.e2e.tenant import tenant
from tests.e2e.wire import fails, request_of
from tests.e2e.work import Work, until_accepted, wait_until_idle
from tests.python.support import lease_socket

pytestmark = [
    pytest.mark.parametrize("backend", [on_gpu("cuda")]),
    pytest.mark.usefixtures("bystander"),
]
GARBAGE = np.random.default_rng(0).bytes(64)


@pytest.fixture
def buffer(server):
    with DeviceBuffer(lease_socket(server)) as leased:
        yield leased
        cuda_driver.synchronize()


def test_a_call_waits_for_the_event(connection, buffer):
    request = buffer.place(request_of([0, 1, 0], {"temperature": 0}))
    assert connection.sample(request).token_ids == [1]
    cuda_driver.hold_stream(EVENT_TIMEOUT / 5)
    buffer.memory.enqueue_word(8, int(np.float32(2).view(np.uint32)))
    buffer.event.record()
    assert connection.sample(request).token_ids == [2]


def test_a_client_may_synchronise_instead(server, connection):
    work = Work()
    with DeviceBuffer(lease_socket(server), event_handle=b"") as buffer:
        request = buffer.place(work.request)
        cuda_driver.synchronize()
        work.check(connection.sample(request))


def test_an_event_that_does_not_complete_holds_up_no_worker(server, connection, buffer):
    work, workers = Work(), int(server.metric("tokendraw_workers"))
    request = buffer.place(work.request)
    cuda_driver.hold_stream(2.5 * EVENT_TIMEOUT)
    buffer.event.record()
    began = time.monotonic()
    with until_accepted(server, "cuda_ipc"):
        calls = [connection.start(request) for _ in range(4 * workers)]
    work.run(connection)
    assert not any(call.done() for call in calls)
    for call in calls:
        with fails(StatusCode.DEADLINE_EXCEEDED, "--event_timeout"):
            call.result()
    assert time.monotonic() - began >= EVENT_TIMEOUT
    cuda_driver.synchronize()
    work.check(connection.sample(request))


def test_a_client_killed_before_its_event_completes(server, connection):
    with contextlib.ExitStack() as stack:
        with until_accepted(server, "cuda_ipc"):
            process, answer = stack.enter_context(tenant(server, "cuda_ipc", "--hold_event"))
            assert answer == "OK"
        process.kill()
    wait_until_idle(server)
    work = Work()
    with DeviceBuffer(lease_socket(server)) as buffer:
        work.check(connection.sample(buffer.place(work.request)))


def test_the_size_is_that_of_the_real_allocation(server):
    with DeviceBuffer(lease_socket(server), 6 << 20) as buffer:
        assert buffer.size == 6 << 20


def test_another_gpu_is_named_as_the_cause(server):
    with fails(StatusCode.FAILED_PRECONDITION, "GPU"):
        DeviceBuffer(lease_socket(server), device_uuid=GARBAGE[:16])


@pytest.mark.parametrize("field", ["memory_handle", "event_handle"])
@pytest.mark.parametrize(
    "content", [GARBAGE, bytes(64), GARBAGE[:63], GARBAGE * 2], ids=["random", "0", "short", "long"]
)
def test_a_garbage_handle_is_refused(server, connection, field, content):
    with fails(StatusCode.INVALID_ARGUMENT, field):
        DeviceBuffer(lease_socket(server), **{field: content})
    work = Work()
    with DeviceBuffer(lease_socket(server)) as buffer:
        work.check(connection.sample(buffer.place(work.request)))
