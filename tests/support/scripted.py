"""A stand-in for the server, which follows one script on gRPC and on its shared socket."""

import contextlib
import socket
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from tokendraw._core.errors import STATUS_BY_NUMBER
from tokendraw.v1 import lease_pb2
from tokendraw.v1 import sampler_pb2 as pb

TOKEN = 7
BUFFER_ID = b"i" * 16
# Beside a refusal(), what a script can hold. RESET is for gRPC only, and SILENCE for the socket.
HANG_UP, RESET, SILENCE = "hang up", "reset", "silence"
_ENDINGS = {
    HANG_UP: (grpc.StatusCode.UNAVAILABLE, "Socket closed"),
    RESET: (
        grpc.StatusCode.RESOURCE_EXHAUSTED,
        "Stream removed (RST_STREAM (Received RST_STREAM with error code 11))",
    ),
}


def refusal(code, retry_after_ms=0):
    return pb.Failure(code=code.value[0], message="scripted", retry_after_ms=retry_after_ms)


class ScriptedServer:
    """A context manager. Meets each attempt with the script's next entry, and then with TOKEN."""

    def __init__(self, script=(), health=None, max_step_bytes=4096):
        self._script, self._health, self._max_step_bytes = iter(script), health, max_step_bytes
        self._lock = threading.Lock()
        # Of every attempt.
        self.requests, self.times = [], []
        # Of those by gRPC.
        self.headers, self.peers = [], set()
        # Of the shared socket.
        self.local_steps, self.leases, self.lease_closed = [], 0, threading.Event()

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            threads = stack.enter_context(ThreadPoolExecutor(8))
            server = grpc.server(threads, self._handlers())
            self.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
            server.start()
            stack.callback(lambda: server.stop(0).wait())
            listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            listener.bind(str(self.folder / "lease.sock"))
            listener.listen()
            stack.callback(threads.submit(self._accept, listener).result)
            stack.callback(listener.shutdown, socket.SHUT_RDWR)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _meet(self, request, step_id=0):
        with self._lock:
            self.requests.append(request)
            self.times.append(time.monotonic())
            entry = next(self._script, None)
        if entry is None:
            response = pb.SampleResponse(token_ids=[TOKEN] * request.logits.rows)
            return pb.SampleStreamResponse(id=step_id, response=response)
        if isinstance(entry, pb.Failure):
            return pb.SampleStreamResponse(id=step_id, failure=entry)
        return entry

    def _handlers(self):
        sampler = {
            "Sample": grpc.unary_unary_rpc_method_handler(self._call, pb.SampleRequest.FromString),
            "SampleStream": grpc.stream_stream_rpc_method_handler(
                self._stream, pb.SampleStreamRequest.FromString
            ),
        }
        watch = grpc.unary_stream_rpc_method_handler(lambda *_: iter([self._health]))
        health = {"Watch": watch} if self._health else {}
        return [
            grpc.method_handlers_generic_handler("tokendraw.v1.Sampler", sampler),
            grpc.method_handlers_generic_handler("grpc.health.v1.Health", health),
        ]

    def _meet_by_grpc(self, context, request, step_id=0):
        self.headers.append(dict(context.invocation_metadata()))
        self.peers.add(context.peer())
        if isinstance(reply := self._meet(request, step_id), str):
            context.abort(*_ENDINGS[reply])
        return reply

    def _call(self, request, context):
        reply = self._meet_by_grpc(context, request)
        if reply.HasField("failure"):
            failure = reply.failure
            context.set_trailing_metadata([("grpc-retry-pushback-ms", str(failure.retry_after_ms))])
            context.abort(STATUS_BY_NUMBER[failure.code], failure.message)
        return reply.response.SerializeToString()

    def _stream(self, steps, context):
        for step in steps:
            yield self._meet_by_grpc(context, step.request, step.id).SerializeToString()

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    self.leases += 1
                    connection.settimeout(10)
                    self._serve_lease(connection)

    def _serve_lease(self, connection):
        """Replies go a byte to a packet."""
        size = lease_pb2.LeaseRequest.FromString(connection.recv(1024)).host_bytes
        granted = lease_pb2.LeaseResponse(buffer_id=BUFFER_ID, max_step_bytes=self._max_step_bytes)
        with tempfile.TemporaryFile(dir=self.folder) as file:
            file.truncate(size)
            socket.send_fds(connection, [granted.SerializeToString()], [file.fileno()])
        while packet := connection.recv(1 << 16):
            self.local_steps.append(step := pb.SampleStreamRequest.FromString(packet))
            if (reply := self._meet(step.request, step.id)) is HANG_UP:
                return
            data = b"" if reply is SILENCE else reply.SerializeToString()
            for position, byte in enumerate(data, 1):
                connection.send(bytes([position < len(data), byte]))
        self.lease_closed.set()
