"""Steps on a lease's own connection, against the server and against one that follows a script."""

import asyncio
import contextlib
import signal
import socket
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
import tokendraw
from tokendraw.v1 import lease_pb2
from tokendraw.v1 import sampler_pb2 as pb

from tests.python.support import assert_same_result, lease_socket, open_sampler, random_logits
from tests.python.test_retries import freeze, scripted_server
from tests.support.server import free_port

LOGITS = random_logits(6, 1001)
WAYS = [f"{style}-shared{way}" for style in ("blocking", "asyncio") for way in ("", "-stream")]
TOKEN = pb.SampleStreamResponse(response=pb.SampleResponse(token_ids=[7]))
SILENCE, HANG_UP = "silence", "hang up"


def failure(code, retry_after_ms=0):
    refusal = pb.Failure(code=code.value[0], message="scripted", retry_after_ms=retry_after_ms)
    return pb.SampleStreamResponse(failure=refusal)


def without_grpc(server):
    """Only the shared socket leads to the server."""
    return SimpleNamespace(address=f"127.0.0.1:{free_port()}", folder=server.folder)


@contextlib.contextmanager
def scripted_socket(folder, script, max_step_bytes=4096):
    """Meets each step with the script's next entry, and then with TOKEN, a byte to a packet."""
    seen = SimpleNamespace(folder=folder, steps=[], times=[], leases=0, closed=threading.Event())
    seen.address, script = f"127.0.0.1:{free_port()}", iter(script)

    def serve(connection):
        size = lease_pb2.LeaseRequest.FromString(connection.recv(1024)).host_bytes
        granted = lease_pb2.LeaseResponse(buffer_id=b"i" * 16, max_step_bytes=max_step_bytes)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.truncate(size)
            socket.send_fds(connection, [granted.SerializeToString()], [file.fileno()])
        while packet := connection.recv(1 << 16):
            seen.steps.append(pb.SampleStreamRequest.FromString(packet))
            seen.times.append(time.monotonic())
            if (reply := next(script, TOKEN)) is HANG_UP:
                return
            data = b"" if reply is SILENCE else reply.SerializeToString()
            for position, byte in enumerate(data, 1):
                connection.send(bytes([position < len(data), byte]))
        seen.closed.set()

    def accept():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    seen.leases += 1
                    connection.settimeout(10)
                    serve(connection)

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(lease_socket(seen)))
        listener.listen()
        (thread := threading.Thread(target=accept)).start()
        try:
            yield seen
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


@pytest.mark.parametrize("way", WAYS)
def test_a_step_is_resent_unchanged_after_a_pushback_and_a_hang_up(tmp_path, way):
    script = [failure(grpc.StatusCode.UNAVAILABLE, 150), HANG_UP]
    with scripted_socket(tmp_path, script) as server, open_sampler(way, server) as sample:
        assert sample(LOGITS[0], timeout=5).token_ids.tolist() == [7]
    first, second, third = server.steps
    assert first.request == second.request == third.request
    assert 5001 >= first.timeout_ms >= second.timeout_ms + 150
    assert server.times[1] - server.times[0] >= 0.15
    assert server.leases == 2


@pytest.mark.parametrize("way", WAYS)
def test_a_refusal_is_final_and_keeps_the_connection(tmp_path, way):
    script = [failure(grpc.StatusCode.RESOURCE_EXHAUSTED)]
    with scripted_socket(tmp_path, script) as server, open_sampler(way, server) as sample:
        with pytest.raises(tokendraw.Error, match="scripted") as caught:
            sample(LOGITS[0])
        assert sample(LOGITS[0]).token_ids.tolist() == [7]
    assert caught.value.code is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert (len(server.steps), server.leases) == (2, 1)


@pytest.mark.parametrize("way", WAYS)
def test_a_timeout_closes_the_connection(tmp_path, way):
    with scripted_socket(tmp_path, [SILENCE]) as server, open_sampler(way, server) as sample:
        with pytest.raises(tokendraw.Error, match=r"within 0\.3 s") as caught:
            sample(LOGITS[0], timeout=0.3)
        assert server.closed.wait(1)
        assert sample(LOGITS[0]).token_ids.tolist() == [7]
    assert caught.value.code is grpc.StatusCode.DEADLINE_EXCEEDED


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("max_step_bytes", [0, 16])
def test_a_step_that_the_socket_does_not_take_goes_by_grpc(tmp_path, way, max_step_bytes):
    with scripted_server([]) as remote, scripted_socket(tmp_path, [], max_step_bytes) as local:
        local.address = remote.address
        with open_sampler(way, local) as sample:
            assert sample(LOGITS[0]).token_ids.tolist() == [0]
    assert not local.steps
    assert remote.requests[0].logits.shared.buffer_id == b"i" * 16


def test_a_cancelled_task_closes_the_connection(tmp_path):
    async def decode(server):
        path = lease_socket(server)
        async with tokendraw.AsyncClient(server.address, shared_socket=path) as client:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(client.sample(LOGITS[0]), 0.3)
            assert server.closed.wait(1)
            return await client.sample(LOGITS[0])

    with scripted_socket(tmp_path, [SILENCE]) as server:
        assert asyncio.run(decode(server)).token_ids.tolist() == [7]


@pytest.mark.parametrize("closed", ["client", "stream"])
def test_closing_wakes_a_thread_that_waits(tmp_path, closed):
    with (
        scripted_socket(tmp_path, [SILENCE]) as server,
        tokendraw.Client(server.address, shared_socket=lease_socket(server)) as client,
        client.stream() as stream,
        ThreadPoolExecutor(1) as thread,
    ):
        waiting = thread.submit(stream.submit(LOGITS[0]).result)
        time.sleep(0.1)
        (client if closed == "client" else stream).close()
        assert waiting.exception(2).code is grpc.StatusCode.CANCELLED


@pytest.mark.parametrize("way", WAYS)
def test_the_server_answers_without_grpc_however_long_the_reply(server, client, way):
    logits = random_logits(2)
    with open_sampler(way, without_grpc(server), connect_timeout=1) as sample:
        for options in ({"top_k": 50}, {"kept": True}):
            expected = client.sample(logits, seed=1, **options)
            assert_same_result(sample(logits, seed=1, **options), expected)


@pytest.mark.parametrize("way", WAYS)
def test_a_late_reply_answers_no_other_step(own_server, way):
    with open_sampler(way, own_server) as sample:
        sample(LOGITS[0])
        freeze(own_server)
        with pytest.raises(tokendraw.Error, match=r"within 0\.2 s"):
            sample(LOGITS[1], allowed_token_ids=[1], timeout=0.2)
        own_server.process.send_signal(signal.SIGCONT)
        assert sample(LOGITS[2], allowed_token_ids=[2]).token_ids.tolist() == [2]


def test_steps_on_one_array_get_their_own_replies_when_one_is_dropped(server):
    with (
        tokendraw.Client(server.address, shared_socket=lease_socket(server)) as shared,
        shared.stream() as stream,
    ):
        array = shared.shared_array(LOGITS.shape, np.float32)
        array[:] = LOGITS
        steps = [stream.submit(row, temperature=0) for row in array]
        del steps[0]
        assert [step.result().token_ids[0] for step in steps] == LOGITS[1:].argmax(1).tolist()
        assert stream.sample(array[3], temperature=0).token_ids[0] == LOGITS[3].argmax()
