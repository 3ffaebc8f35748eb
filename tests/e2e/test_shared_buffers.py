"""What a client can do wrong with a buffer harms neither the server nor another caller."""

import contextlib
import os
import time

import numpy as np
import psutil
import pytest
from grpc import StatusCode
from tokendraw.v1 import sampler_pb2 as pb

from tests.e2e.buffers import BUFFERS, HostBuffer
from tests.e2e.fixtures import each_backend_with
from tests.e2e.tenant import tenant
from tests.e2e.wire import Connection, fails, request_of
from tests.e2e.work import Work, slow_work, until_accepted, wait_until_idle
from tests.python.support import lease_socket, wait_until

each_buffer = each_backend_with(["shared_memory"])
pytestmark = pytest.mark.usefixtures("bystander")


@pytest.fixture
def buffer(server, transport):
    with BUFFERS[transport](lease_socket(server)) as leased:
        yield leased


@each_buffer
def test_a_range_must_end_inside_the_buffer(connection, buffer):
    work = Work(vocab=1000)
    last = buffer.size - 4000
    work.check(connection.sample(buffer.place(work.request, last)))
    for offset in (last + 4, buffer.size, 2**32, 2**63, 2**64 - 4000, 2**64 - 4):
        with fails(StatusCode.INVALID_ARGUMENT, f"logits.shared.offset is {offset}"):
            connection.sample(buffer.refer(work.request, offset))


@each_buffer
def test_a_shape_that_overflows_is_refused(connection, buffer):
    request = buffer.place(Work().request)
    # The last three span the first row's bytes modulo 2^32, 2^64 and 2^64.
    for rows, stride in [(2**31 - 1, 0), (2, 2**40), (2, 2**30), (2**22 + 1, 2**40), (2, 2**62)]:
        request.logits.rows, request.logits.row_stride = rows, stride
        with fails(StatusCode.INVALID_ARGUMENT, "logits."):
            connection.sample(request)


@each_buffer
def test_an_offset_must_be_aligned_to_an_element_only(connection, buffer):
    for dtype, size in [(pb.DTYPE_F32, 4), (pb.DTYPE_F16, 2), (pb.DTYPE_BF16, 2)]:
        work = Work(vocab=51_865, dtype=dtype)
        for offset in range(17):
            request = buffer.place(work.request, offset)
            if offset % size == 0:
                work.check(connection.sample(request))
                continue
            with fails(StatusCode.INVALID_ARGUMENT, f"offset is {offset}", f"multiple of {size}"):
                connection.sample(request)


@each_buffer
def test_only_the_exact_id_finds_a_buffer(connection, buffer):
    request = buffer.place(Work().request)
    flipped = bytes([buffer.id[0] ^ 1]) + buffer.id[1:]
    for guess in (b"", bytes(16), buffer.id[:-1], buffer.id + b"\0", flipped):
        request.logits.shared.buffer_id = guess
        with fails(StatusCode.NOT_FOUND, "buffer_id"):
            connection.sample(request)


@each_buffer
def test_a_call_outlives_the_release_of_its_buffer(server, connection, buffer):
    work = slow_work(connection, buffer=buffer)
    request = buffer.place(work.request)
    with until_accepted(server, buffer.transport):
        call = connection.start(request)
    buffer.release()
    assert not call.done()
    work.check(call.result())
    with fails(StatusCode.NOT_FOUND):
        connection.sample(request)


@each_buffer
def test_a_call_outlives_the_clients_own_mapping(server, connection, buffer):
    """Freeing is the only way in which a client can shrink device memory."""
    work = slow_work(connection, buffer=buffer)
    request = buffer.place(work.request)
    with until_accepted(server, buffer.transport):
        call = connection.start(request)
    assert not call.done()
    buffer.free()
    work.check(call.result())


def test_host_memory_cannot_be_resized(server, connection):
    work = Work()
    with HostBuffer(lease_socket(server)) as buffer:
        request = buffer.place(work.request, buffer.size - 4000)
        for size in (0, buffer.size - 1, buffer.size + 1):
            with pytest.raises(PermissionError):
                os.ftruncate(buffer.memfd, size)
        work.check(connection.sample(request))


@each_buffer
def test_a_client_killed_during_its_call(server, connection, transport):
    with BUFFERS[transport](lease_socket(server)) as buffer:
        outputs = len(slow_work(connection, 2, buffer).tokens)
    with contextlib.ExitStack() as stack:
        with until_accepted(server, transport):
            process, answer = stack.enter_context(tenant(server, transport, f"--outputs={outputs}"))
            assert answer == "OK"
        process.kill()
    wait_until_idle(server)


@each_buffer
def test_logits_rewritten_during_calls(connection, buffer):
    """No token is the right one, but each must be a token or a row error, and come in time."""
    vocab, outputs = 128_256, 60
    rng = np.random.default_rng(0)
    row = rng.standard_normal(vocab, np.float32)
    contents = [
        row,
        row * 0,
        -np.sort(row) * 50,
        row - np.inf,
        row + np.inf,
        row * np.nan,
        row + 99,
    ]
    contents = [content.tobytes() for content in contents] + [rng.bytes(4 * vocab)]
    filters = [{}, {"temperature": 0}, {"top_k": 50, "top_p": 0.9}, {"top_p": 0.9}, {"min_p": 0.1}]
    details = {"kept": True, "max_kept": 64, "logprobs": {"top_n": 5}}
    requests = [
        buffer.place(request_of(row, *filters * 12, indices=[0] * outputs, output=output))
        for output in (None, details)
    ]
    rewrites, end = 0, time.monotonic() + 0.7
    while time.monotonic() < end:
        calls = [connection.start(request) for request in requests]
        while not all(call.done() for call in calls):
            rewrites += 1
            buffer.write(0, contents[rewrites % len(contents)])
        for response in (call.result() for call in calls):
            failed = {error.row for error in response.errors}
            assert len(response.token_ids) == outputs
            for output, token in enumerate(response.token_ids):
                assert token == -1 if output in failed else 0 <= token < vocab
            for reported in response.details:
                assert not [token for token in reported.kept.token_ids if not 0 <= token < vocab]
                assert not [top for top in reported.logprobs.top_token_ids if not 0 <= top < vocab]
    assert rewrites >= len(contents)


@each_buffer
def test_leases_leak_nothing(server, transport):
    process, work = psutil.Process(server.process.pid), Work()

    def lease_and_sample(connection):
        with BUFFERS[transport](lease_socket(server), 2 << 20) as buffer:
            work.check(connection.sample(buffer.place(work.request)))
            return buffer.id

    def mapped_buffers():
        return [part for part in process.memory_maps(False) if "memfd:tokendraw" in part.path]

    with Connection(server.address) as connection:
        lease_and_sample(connection)  # The first may make the driver open files of its own.
        wait_until_idle(server)
        descriptors = process.num_fds()
        ids = [lease_and_sample(connection) for _ in range(70)]  # past --max_shared_buffers
        wait_until(lambda: process.num_fds() <= descriptors and not mapped_buffers())
    bits = np.unpackbits(np.frombuffer(b"".join(ids), np.uint8)).reshape(70, 128)
    assert (bits.min(axis=0) < bits.max(axis=0)).all(), "some bit of the ids never changes"
