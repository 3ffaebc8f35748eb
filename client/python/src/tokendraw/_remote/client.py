"""The blocking client. Retries run on the caller's thread, while it waits for the result."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import grpc
from grpc import StatusCode

from tokendraw._core.batch import Batch
from tokendraw._core.errors import Error
from tokendraw._core.logits import Array, Logits
from tokendraw._core.options import Options
from tokendraw._core.result import Result
from tokendraw._remote.call import Call
from tokendraw._remote.channels import Channels
from tokendraw._remote.decode import result_of
from tokendraw._remote.duplex import Duplex, response_of
from tokendraw._remote.endpoint import Endpoint, size_header
from tokendraw._remote.retry import AttemptError, Retry
from tokendraw._remote.shared.buffers import Buffer
from tokendraw._remote.tls import Tls
from tokendraw.v1 import sampler_pb2 as pb

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

T = TypeVar("T")
Job = TypeVar("Job", Call, Retry)
Attempt = Callable[[], pb.SampleResponse]


class Client:
    """Samples through a tokendraw server. Any number of threads may share one client.

    Args:
        address: HOST:PORT or unix:PATH. Calls are spread over all that the name resolves to.
        timeout: Seconds for a call, its retries included.
        connect_timeout: Seconds after which a call gives up if it has had no connection.
        connections: How many connections a large batch is split over.
        tls: Turns TLS on.
        shared_socket: The server's --shared_socket. Logits then travel through shared memory.
        cuda_ipc: Leave CUDA tensors on the GPU, which must be the server's too.
    """

    def __init__(
        self,
        address: str = "localhost:50051",
        *,
        timeout: float = 30.0,
        connect_timeout: float = 10.0,
        connections: int = 1,
        tls: Tls | None = None,
        shared_socket: str | os.PathLike[str] | None = None,
        cuda_ipc: bool = False,
    ) -> None:
        self._endpoint = Endpoint(address, timeout, connect_timeout, shared_socket, cuda_ipc)
        self._channels = Channels(
            grpc, address, connections, self._endpoint.connect_timeout, tls, lambda old: old.close()
        )
        self._leasing = threading.Lock()

    def sample(
        self, logits: Array, *, timeout: float | None = None, **options: Unpack[Options]
    ) -> Result:
        """Draws a token from each row of [rows, vocab] logits; [vocab] is a batch of one.

        Raises:
            RowError: A row has no token, unless `check` is False.
            InvalidArgumentError: The arguments are malformed.
            Error: Anything else, such as an unreachable server.
        """
        batch = Batch(Logits(logits), options)
        if parts := self._endpoint.parts(batch, self._channels.count):
            return self._sample_in_parts(batch, self._endpoint.calls(batch, parts, timeout))
        call = self._endpoint.call(batch, timeout)
        try:
            return result_of(batch, [(call.part, self._persist(call, self._send))])
        finally:
            call.finish()

    def stream(self) -> Stream:
        """A stream for a decode loop, with several steps in flight."""
        return Stream(self)

    def shared_array(self, shape: int | Sequence[int], dtype: Any) -> Array:
        """Zeroed memory that the server reads in place when it, or a view of it, is sampled.

        A torch.dtype gives a tensor. It keeps its address and contents when the server restarts,
        but writes by other threads at that moment may be lost: give each thread its own.
        """
        buffer, array = self._endpoint.shared.new_array(shape, dtype)
        self._persist(self._endpoint.retry(), functools.partial(self._lease, buffer))
        return array

    def info(self, *, timeout: float | None = None) -> pb.GetInfoResponse:
        """The server's version, backend, device and limits."""
        info: pb.GetInfoResponse = self._persist(
            self._endpoint.retry(timeout),
            lambda retry: self._channels.next().info(b"", retry.remaining()),
        )
        return info

    def close(self) -> None:
        """Ends connections and leases. Calls in flight fail."""
        for channel in self._channels.shut():
            channel.close()
        self._endpoint.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _sample_in_parts(self, batch: Batch, calls: Iterable[Call]) -> Result:
        sent: list[tuple[Call, Any]] = []
        try:
            sent.extend((call, self._send(call, wait=False)) for call in calls)
            replies = [
                (call.part, self._persist(call, self._send, rpc.result)) for call, rpc in sent
            ]
        finally:
            for _, rpc in sent:
                rpc.cancel()
        return result_of(batch, replies)

    def _send(self, call: Call, wait: bool = True) -> Any:
        method = self._channels.next().sample
        if call.buffer is not None and call.buffer.lease is None:
            self._lease(call.buffer, call.retry)
        payload = call.payload()
        send = method if wait else method.future
        return send(payload, call.retry.remaining(), size_header(payload))

    def _lease(self, buffer: Buffer, retry: Retry) -> None:
        with self._leasing:
            self._channels.check_open()
            if buffer.lease is None:
                buffer.adopt(self._endpoint.shared.lease(buffer, retry.remaining()))

    def _persist(
        self, job: Job, attempt: Callable[[Job], T], begun: Callable[[], T] | None = None
    ) -> T:
        """`begun` waits for a first attempt that is already under way."""
        while True:
            try:
                return attempt(job) if begun is None else begun()
            except grpc.RpcError as error:
                failure = AttemptError.from_rpc(error)
            except AttemptError as error:
                failure = error
            begun = None
            self._channels.check_open()
            self._pause(job.delay_after(failure), reconnecting=failure.pushback is None)

    def _pause(self, seconds: float, reconnecting: bool) -> None:
        end = time.monotonic() + seconds
        if reconnecting:
            # Some grpcio releases, 1.76 for one, take 5 s over each attempt to connect unless a
            # call is waiting for it.
            with contextlib.suppress(grpc.RpcError):
                self._channels.next().info(b"", seconds, wait_for_ready=True)
        time.sleep(max(end - time.monotonic(), 0))


class Stream:
    """Steps over one gRPC stream, which is reopened when it breaks. Made by Client.stream()."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._duplex: Duplex | None = None
        self._finalizer: Any = None
        self._closed = False

    def sample(
        self, logits: Array, *, timeout: float | None = None, **options: Unpack[Options]
    ) -> Result:
        """As Client.sample(), but never split."""
        return self.submit(logits, timeout=timeout, **options).result()

    def submit(
        self, logits: Array, *, timeout: float | None = None, **options: Unpack[Options]
    ) -> Step:
        """Sends a step without waiting for its reply.

        The logits may be reused at once, unless they are in a shared_array().
        """
        batch = Batch(Logits(logits), options)
        call = self._client._endpoint.call(batch, timeout)
        try:
            begun = self._begin(call)
        except AttemptError as failure:
            begun = functools.partial(_raise, failure)
        return Step(batch, call, lambda: self._client._persist(call, self._send, begun))

    def close(self) -> None:
        """Steps without a reply fail."""
        with self._lock:
            self._closed = True
            if self._finalizer is not None:
                self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, call: Call) -> pb.SampleResponse:
        response: pb.SampleResponse
        response = self._client._send(call) if call.avoids_streams else self._begin(call)()
        return response

    def _begin(self, call: Call) -> Attempt:
        with self._lock:
            if self._closed:
                raise Error("the stream is closed", StatusCode.CANCELLED)
            if self._duplex is None or self._duplex.is_broken:
                if self._finalizer is not None:
                    self._finalizer()
                self._duplex = Duplex(self._client._channels.next())
                self._finalizer = weakref.finalize(self, self._duplex.close)
            duplex = self._duplex
        if call.buffer is not None and call.buffer.lease is None:
            self._client._lease(call.buffer, call.retry)
        future = duplex.send(call)

        def wait() -> pb.SampleResponse:
            try:
                return response_of(call, future.result(call.retry.remaining()))
            except concurrent.futures.TimeoutError:
                raise AttemptError(StatusCode.DEADLINE_EXCEEDED, "the step had no reply") from None

        return wait


class Step:
    """A step in flight. Made by Stream.submit()."""

    def __init__(self, batch: Batch, call: Call, complete: Attempt) -> None:
        self._batch, self._call, self._complete = batch, call, complete
        self._lock = threading.Lock()
        self._outcome: Result | Error | None = None

    def result(self) -> Result:
        """Waits for the reply, sending the step again if need be. Raises as sample() does."""
        with self._lock:
            if self._outcome is None:
                try:
                    self._outcome = result_of(self._batch, [(self._call.part, self._complete())])
                except Error as error:
                    self._outcome = error
                self._call.finish()
        if isinstance(self._outcome, Error):
            raise self._outcome
        return self._outcome


def _raise(failure: AttemptError) -> pb.SampleResponse:
    raise failure
