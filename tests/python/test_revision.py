"""A server that would ignore an option is noticed, and one that need not know it still serves."""

import concurrent.futures

import grpc
import numpy as np
import pytest
import tokendraw
from tokendraw.v1 import sampler_pb2 as pb

from tests.e2e.wire import SERVICE
from tests.python.support import open_sampler

LOGITS = np.zeros((2, 5), np.float32)


class ReleasedServer:
    """Answers as 0.1.0 does to fields that it does not know: with tokens, and no revision."""

    def __init__(self):
        def sample(request, _):
            return pb.SampleResponse(token_ids=[4] * request.logits.rows)

        def stream(steps, _):
            for step in steps:
                yield pb.SampleStreamResponse(id=step.id, response=sample(step.request, None))

        def serialize(message):
            return message.SerializeToString()

        handlers = {
            "Sample": grpc.unary_unary_rpc_method_handler(
                sample, pb.SampleRequest.FromString, serialize
            ),
            "SampleStream": grpc.stream_stream_rpc_method_handler(
                stream, pb.SampleStreamRequest.FromString, serialize
            ),
        }
        self.server = grpc.server(
            concurrent.futures.ThreadPoolExecutor(2),
            [grpc.method_handlers_generic_handler(SERVICE, handlers)],
        )
        self.address = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"


@pytest.fixture(scope="module", params=["blocking", "blocking-stream", "asyncio", "asyncio-stream"])
def sample(request):
    released = ReleasedServer()
    released.server.start()
    with open_sampler(request.param, released) as function:
        yield function
    released.server.stop(None).wait()


@pytest.mark.parametrize(
    "options",
    [
        dict(draw="race"),
        dict(draw=[None, "race"]),
        dict(top_n_sigma=1),
        dict(typical_p=0),
        dict(epsilon_cutoff=np.array([0, 0.1])),
        dict(eta_cutoff=0.1),
        dict(xtc_threshold=0.1, xtc_probability=0.5),
        dict(min_keep=2),
        dict(drafts=[3]),
        dict(target_ids=[1, 2]),
        dict(entropy=True),
    ],
    ids="-".join,
)
def test_a_new_option_fails(sample, options):
    with pytest.raises(tokendraw.Error, match="too old") as caught:
        sample(LOGITS, check=False, **options)
    assert caught.value.code is grpc.StatusCode.UNIMPLEMENTED


def test_new_options_that_are_off_do_not(sample):
    off = dict(draw="cumulative", typical_p=[1, None], min_keep=0, eta_cutoff=0.0, entropy=False)
    assert sample(LOGITS, drafts=None, target_ids=None, **off).token_ids.tolist() == [4, 4]
