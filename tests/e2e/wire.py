"""The protocol with no client library in between: nothing is checked, split or retried."""

import contextlib
import queue

import grpc
import numpy as np
import pytest
from tokendraw.v1 import sampler_pb2 as pb
from tokendraw.v1.sampler_pb2_grpc import SamplerStub

SERVICE = "tokendraw.v1.Sampler"
REFLECTION = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
LIST_SERVICES = b"\x3a\0"  # a ServerReflectionRequest
TIMEOUT = 60
MIB = 1 << 20
CODES = {code.value[0]: code for code in grpc.StatusCode}


def encode(rows, dtype):
    """bfloat16 is cut, not rounded."""
    if dtype == pb.DTYPE_BF16:
        return (rows.view("<u4") >> 16).astype("<u2").tobytes()
    return rows.astype("<f2" if dtype == pb.DTYPE_F16 else "<f4").tobytes()


def request_of(rows, *params, dtype=pb.DTYPE_F32, probabilities=False, **fields):
    rows = np.atleast_2d(np.asarray(rows, np.float32))
    logits = pb.Logits(rows=len(rows), vocab=rows.shape[1], probabilities=probabilities)
    logits.dtype, logits.data = dtype, encode(rows, dtype)
    return pb.SampleRequest(logits=logits, params=params, **fields)


def copy_of(message):
    return type(message).FromString(message.SerializeToString())


class StepError(grpc.RpcError):
    """A Failure message, in the shape of a unary call's error."""

    def __init__(self, failure):
        super().__init__(failure.message)
        self.failure = failure

    def code(self):
        return CODES[self.failure.code]

    def details(self):
        return self.failure.message


@contextlib.contextmanager
def fails(code, *phrases):
    with pytest.raises(grpc.RpcError) as caught:
        yield caught
        pytest.fail(f"no call failed with {code.name} {phrases}")
    assert caught.value.code() == code, caught.value.details()
    for phrase in phrases:
        assert phrase in caught.value.details()


def pushback_ms(error):
    if isinstance(error, StepError):
        return error.failure.retry_after_ms
    return int(dict(error.trailing_metadata()).get("grpc-retry-pushback-ms", 0))


def announce(size):
    return (("tokendraw-request-bytes", str(size)),)


def _held(call):
    """Until it ends. Collecting an open call cancels it, which can deadlock inside grpcio."""
    call.add_done_callback(lambda _: None)
    return call


class Connection:
    """One connection of its own, which the server takes for one caller."""

    def __init__(self, address, credentials=None, options=()):
        options = [
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_retries", 0),
            ("grpc.max_receive_message_length", -1),
            *options,
        ]
        if credentials is None:
            self.channel = grpc.insecure_channel(address, options)
        else:
            self.channel = grpc.secure_channel(address, credentials, options)
        self.stub = SamplerStub(self.channel)
        self.send_bytes = self.channel.unary_unary(
            f"/{SERVICE}/Sample", None, pb.SampleResponse.FromString
        )
        self._outboxes = []

    def sample(self, request):
        return self.stub.Sample(request, timeout=TIMEOUT)

    def start(self, request, timeout=TIMEOUT):
        return _held(self.stub.Sample.future(request, timeout=timeout))

    def start_without_sending(self, metadata=()):
        call = self.channel.stream_unary(f"/{SERVICE}/Sample")
        return _held(call.future(iter(self._outbox().get, None), TIMEOUT, metadata))

    def stream(self, timeout=TIMEOUT):
        return Steps(self.stub, self._outbox(), timeout)

    def info(self):
        return self.stub.GetInfo(pb.GetInfoRequest(), timeout=TIMEOUT)

    def serving(self, service=""):
        # By hand, so that the GPU tests need no package beyond grpcio.
        check = self.channel.unary_unary("/grpc.health.v1.Health/Check")
        reply = check(bytes([0x0A, len(service)]) + service.encode(), timeout=TIMEOUT)
        return {b"\x08\x01": True, b"\x08\x02": False}[reply]

    def _outbox(self):
        self._outboxes.append(queue.SimpleQueue())
        return self._outboxes[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()
        for outbox in self._outboxes:
            outbox.put(None)


class Steps:
    """A SampleStream, which is read only on demand."""

    def __init__(self, stub, outbox, timeout):
        self._outbox = outbox
        self.call = _held(stub.SampleStream(iter(outbox.get, None), timeout=timeout))

    def send(self, step_id, request, timeout_ms=0):
        self._outbox.put(pb.SampleStreamRequest(id=step_id, request=request, timeout_ms=timeout_ms))

    def half_close(self):
        self._outbox.put(None)

    def receive(self, count):
        replies = [next(self.call) for _ in range(count)]
        by_id = {reply.id: reply for reply in replies}
        assert len(by_id) == count
        return by_id

    def sample(self, request):
        self.send(1, request)
        return response_of(self.receive(1)[1])


def response_of(reply):
    if reply.HasField("failure"):
        raise StepError(reply.failure)
    return reply.response
