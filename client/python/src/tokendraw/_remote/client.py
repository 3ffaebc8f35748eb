"""The blocking client. Retries run on the caller's thread, while it waits for the result."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import grpc
from grpc import StatusCode

from tokendraw._core.arrays import Array
from tokendraw._core.errors import Error
from tokendraw._core.options import Options
from tokendraw._core.result import Result
from tokendraw._core.scores import Scores, Scoring
from tokendraw._core.steps import Steps
from tokendraw._remote import fork
from tokendraw._remote.call import Call
from tokendraw._remote.channels import Channels
from tokendraw._remote.decode import Replies
from tokendraw._remote.duplex import Duplex, StreamStep
from tokendraw._remote.endpoint import Endpoint, rows_to_score
from tokendraw._remote.fields import Fields
from tokendraw._remote.retry import AttemptError, LocalError, NoRoomError, Retry
from tokendraw._remote.rounds import Rounds
from tokendraw._remote.shared.buffers import Buffer
from tokendraw._remote.shared.local_step import LocalStep
from tokendraw._remote.split_call import SplitCall
from tokendraw.v1 import sampler_pb2 as pb

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

T = TypeVar("T")
Job = TypeVar("Job", Call, Retry)
# Past this many uncollected steps, a client reads the replies that have come to reuse their leases.
_MAX_UNREAD = 16


class Client(Endpoint, Steps):
    """Samples through a tokendraw server. Any number of threads may share one client.

    Args:
        address: HOST:PORT or unix:PATH. Calls are spread over all that the name resolves to.
        timeout: Seconds for a call, its retries included.
        connect_timeout: Seconds after which a call gives up if it has had no connection.
        connections: How many connections a large batch is split over. By default a batch of
            4 MB or more takes up to 8, and all other calls share one.
        tls: Turns TLS on.
        shared_socket: The server's --shared_socket. Logits then travel through shared memory, and
            steps over that socket.
        cuda_ipc: Leave CUDA tensors on the GPU, which must be the server's too.
        shortlist: Whether to send only each row's greatest logits where the options allow it, and
            then the rows that those did not decide. No result changes. By default the client
            measures which way is faster.
    """

    def sample(
        self, logits: Array, *, timeout: float | None = None, **options: Unpack[Options]
    ) -> Result:
        """Draws a token from each row of [rows, vocab] logits; [vocab] is a batch of one.

        Raises:
            RowError: A row has no token, unless `check` is False.
            InvalidArgumentError: The arguments are malformed.
            Error: Anything else, such as an unreachable server.
        """
        return self._complete(self._rounds(logits, options, timeout))

    def score(
        self, logits: Array, token_ids: Any, *, check: bool = True, timeout: float | None = None
    ) -> Scores:
        """Scores one token for each row of [..., vocab] logits, without drawing.

        A large batch goes in several calls, each with its own `timeout`. Raises as sample() does.
        """
        scoring = Scoring(logits, token_ids)
        calls = scoring.calls(rows_to_score(scoring.logits, self.info(timeout=timeout).limits))
        results = [self.sample(rows, timeout=timeout, **options) for rows, options in calls]
        return scoring.scores(results, check)

    def stream(self) -> Stream:
        """A stream for a decode loop, with several steps in flight."""
        return Stream(self)

    def shared_array(self, shape: int | Sequence[int], dtype: Any) -> Array:
        """Zeroed memory that the server reads in place when it, or a view of it, is sampled.

        A torch.dtype gives a tensor. It keeps its address and contents when the server restarts,
        but writes by other threads at that moment may be lost: give each thread its own.
        """
        buffer, array = self._buffers.new_array(shape, dtype)
        retry = self._retry()
        lease = functools.partial(self._lease, buffer)
        self._persist(retry, lease, delay_after=self._array_delay(retry))
        return array

    def info(self, *, timeout: float | None = None) -> pb.GetInfoResponse:
        """The server's version, backend, device and limits."""
        info: pb.GetInfoResponse = self._persist(
            self._retry(timeout), lambda retry: self._channels.next().info(b"", retry.remaining())
        )
        return info

    def close(self) -> None:
        """Ends connections and leases. Calls in flight fail."""
        self._read_replies()
        for channel in self._channels.shut():
            channel.close()
        self._end_leases()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, *settings: Any) -> Channels:
        self._start_afresh()
        fork.at(fork.IN_CHILD, self, Client._start_afresh)
        return Channels(grpc, lambda old: old.close(), *settings)

    def _start_afresh(self) -> None:
        self._leasing = threading.RLock()
        # Steps in shared memory whose replies have not been read.
        self._unread: set[weakref.ref[Step]] = set()

    def _steps(self) -> list[Step]:
        return [step for reference in self._unread.copy() if (step := reference())]

    def _read_replies(self) -> None:
        for step in self._steps():
            step._read_if_answered()

    def _complete(self, rounds: Rounds) -> Result:
        while (batch := rounds.pending) is not None:
            try:
                rounds.answer(self._exchange(batch, rounds.retry))
            except Error as error:
                rounds.fail(error)
        return rounds.result()

    def _exchange(self, batch: Fields, retry: Retry) -> Replies:
        if parts := self._parts(batch):
            return SplitCall(self._channels, self._pause).run(self._calls(batch, parts, retry))
        call = self._call(batch, retry)
        try:
            return [(call.part, self._persist(call, self._send))]
        finally:
            call.finish()

    def _send(self, call: Call) -> pb.SampleResponse:
        if (step := self._send_locally(call)) is not None:
            return step.wait()
        payload = call.payload()
        response: pb.SampleResponse = self._channels.next().sample(
            payload, call.retry.remaining(), call.headers(payload)
        )
        return response

    def _send_locally(self, call: Call) -> LocalStep | None:
        if call.buffer is not None and call.buffer.lease is None:
            self._lease(call.buffer, call.retry)
        return call.send_locally()

    def _lease(self, buffer: Buffer, retry: Retry) -> None:
        try:
            if not self._leasing.acquire(timeout=retry.remaining()):
                raise LocalError(StatusCode.DEADLINE_EXCEEDED, "another lease had no answer")
            self._channels.check_open()
            if buffer.lease is None:
                buffer.adopt(buffer.ask(self._buffers.path, retry.remaining()))
            if self._channels.closed:
                buffer.release()  # close() came too early to see this lease.
        except NoRoomError:
            self._read_replies()
            self._buffers.release_idle()
            raise
        finally:
            # An exception may come between taking a lock and noting that, but an RLock knows its
            # owner. No Python call comes first, since that would be a place for another exception.
            try:  # noqa: SIM105
                self._leasing.release()
            except RuntimeError:
                pass

    def _persist(
        self,
        job: Job,
        attempt: Callable[[Job], T],
        begun: Callable[[], T] | None = None,
        delay_after: Callable[[AttemptError], float] | None = None,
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
            reconnecting = failure.pushback is None and not isinstance(failure, LocalError)
            self._pause((delay_after or job.delay_after)(failure), reconnecting)

    def _pause(self, seconds: float, reconnecting: bool) -> None:
        end = time.monotonic() + seconds
        if reconnecting:
            # Some grpcio releases, 1.76 for one, take 5 s over each attempt to connect unless a
            # call is waiting for it.
            with contextlib.suppress(grpc.RpcError):
                self._channels.next().info(b"", seconds, wait_for_ready=True)
        time.sleep(max(end - time.monotonic(), 0))


class Stream(Steps):
    """Steps over the shared socket, or over one gRPC stream that is reopened when it breaks.

    Made by Client.stream().
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._duplex: Duplex | None = None
        self._closed = False
        fork.at(fork.IN_CHILD, self, Stream._renew_lock)

    def sample(
        self, logits: Array, *, timeout: float | None = None, **options: Unpack[Options]
    ) -> Result:
        """As Client.sample(), but never split."""
        return Step(self, self._client._rounds(logits, options, timeout)).result()

    def submit(
        self, logits: Array, *, timeout: float | None = None, **options: Unpack[Options]
    ) -> Step:
        """Sends a step without waiting for its reply.

        The logits may be reused at once, unless they are in a shared_array(). With `sequences` it
        is a step(), and they advance in result().
        """
        return Step(self, self._client._rounds(logits, options, timeout, copies=True))

    def close(self) -> None:
        """Steps without a reply fail."""
        with self._lock:
            self._closed = True
            if self._duplex is not None:
                self._duplex.close()
        for step in self._client._steps():
            if step._stream is self:
                step._read_if_answered()
                step._cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self._duplex is not None:
            self._duplex.half_close()

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()

    def _begin(self, call: Call) -> LocalStep | StreamStep:
        self._check_open()
        if (step := self._client._send_locally(call)) is not None:
            return step
        self._client._channels.check_owner()
        with self._lock:
            self._check_open()
            if self._duplex is None or self._duplex.is_broken:
                self._duplex = Duplex(self._client._channels)
            duplex = self._duplex
        return duplex.send(call)

    def _check_open(self) -> None:
        if self._closed:
            raise Error("the stream is closed", StatusCode.CANCELLED)


class Step:
    """A step in flight. Made by Stream.submit()."""

    def __init__(self, stream: Stream, rounds: Rounds) -> None:
        client, batch = stream._client, rounds.pending or rounds.batch
        if len(client._unread) >= _MAX_UNREAD:
            client._read_replies()
        call = client._call(batch, rounds.retry)
        self._stream, self._rounds, self._call = stream, rounds, call
        self._owner = os.getpid()
        self._lock = threading.RLock()
        self._is_awaited = self._is_collected = False
        self._outcome: Result | Error | None = None
        # The latest attempt, or how it ended.
        self._attempt: LocalStep | StreamStep | pb.SampleResponse | AttemptError
        try:
            self._attempt = stream._begin(call) if batch.outputs else pb.SampleResponse()
        except AttemptError as failure:
            self._attempt = failure
        if call.buffer is not None:
            client._unread.add(weakref.ref(self, client._unread.discard))
        self._sent_at = time.monotonic()

    def result(self) -> Result:
        """Waits for the reply, sending the step again if need be. Raises as sample() does."""
        outcome = self._outcome or self._await_outcome()
        if isinstance(outcome, Error):
            raise outcome
        return outcome

    def _await_outcome(self) -> Result | Error:
        if self._owner != os.getpid():
            raise fork.inherited("this step")
        with self._lock:
            self._is_awaited = True
            if self._outcome is None:
                try:
                    if not self._is_collected:
                        self._collect()
                    self._outcome = self._stream._client._complete(self._rounds)
                except Error as error:
                    self._outcome = error
                self._finish()
            return self._outcome

    def _collect(self) -> None:
        """Ends the first round. Any second one goes as a call of the client's."""
        rounds, idle = self._rounds, time.monotonic() - self._sent_at
        try:
            reply = self._stream._client._persist(self._call, self._resend, self._wait)
            if rounds.pending is not None:
                rounds.answer([(self._call.part, reply)])
        except Error as error:
            rounds.fail(error)
        self._is_collected = True
        self._finish()
        rounds.skip(idle)

    def _wait(self) -> pb.SampleResponse:
        attempt = self._attempt
        if isinstance(attempt, AttemptError):
            raise attempt
        if isinstance(attempt, pb.SampleResponse):
            return attempt
        self._attempt = reply = attempt.wait()
        return reply

    def _resend(self, call: Call) -> pb.SampleResponse:
        if call.avoids_streams:
            return self._stream._client._send(call)
        self._attempt = self._stream._begin(call)
        return self._wait()

    def _read_if_answered(self) -> None:
        """Frees the step's lease before the caller asks for the result."""
        if self._is_awaited:
            return
        try:
            if not self._lock.acquire(blocking=False):
                return
            if isinstance(self._attempt, LocalStep | StreamStep) and self._attempt.is_answered():
                self._wait()
                self._finish()
        except AttemptError as failure:
            self._attempt = failure
            self._call.give_way()
        finally:
            try:  # noqa: SIM105, as in Client._lease()
                self._lock.release()
            except RuntimeError:
                pass

    def _cancel(self) -> None:
        if isinstance(attempt := self._attempt, LocalStep):
            attempt.cancel()

    def _finish(self) -> None:
        self._call.finish()
        self._stream._client._unread.discard(weakref.ref(self))
