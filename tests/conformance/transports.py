"""Every way to a backend, as a function from an inline request to its response."""

import contextlib
from unittest import mock

import numpy as np
import tokendraw
from tokendraw.v1 import sampler_pb2 as pb

from tests.conformance.oracle import rows_of
from tests.e2e.buffers import BUFFERS, HostBuffer
from tests.e2e.local_steps import LocalSteps
from tests.e2e.wire import Connection
from tests.python.support import LIBRARY, lease_socket, on_host


@contextlib.contextmanager
def open_transport(name, server):
    with Connection(server.address) as connection:
        if name == "unary":
            yield connection.sample
        elif name == "stream":
            yield connection.stream().sample
        elif name == "split":
            client = tokendraw.Client(server.address, connections=3)
            with client, mock.patch("tokendraw._remote.encode.MIN_PART_BYTES", 1):
                yield lambda request: _through_python(client, request, np.asarray)
        elif name == "in_process":
            with in_process(server) as (sampler, convert):
                yield lambda request: _through_python(sampler, request, convert)
        elif name == "local_step":
            with HostBuffer(lease_socket(server), 4 << 20) as buffer:
                yield LocalSteps(buffer).sample
        else:
            with BUFFERS[name](lease_socket(server), 4 << 20) as buffer:
                yield lambda request: _through_buffer(connection, buffer, request)


@contextlib.contextmanager
def in_process(server):
    """A sampler of the server's kind, and what moves logits to it."""
    with tokendraw.Client(server.address) as client:
        on_gpu = client.info().backend == "cuda"
    if on_gpu:
        import torch

        with tokendraw.CudaSampler(LIBRARY) as sampler:
            yield sampler, lambda rows: torch.from_numpy(rows).cuda()
    else:
        with tokendraw.CpuSampler(library=LIBRARY) as sampler:
            yield sampler, np.asarray


def _through_buffer(connection, buffer, request):
    data = request.logits.data
    offset = 4 if request.logits.dtype == pb.DTYPE_F32 else 2  # aligned, but no more than it must
    response = connection.sample(buffer.place(request, offset))
    assert buffer.read(offset, len(data)) == data, "the caller's logits were modified"
    return response


def _name(enum, number):
    return enum.Name(number or 1).split("_", 2)[2].lower()


def _keywords(params):
    keywords = {"stream": 0}
    for field, value in params.ListFields():
        if field.name == "filter_order":
            value = _name(pb.FilterOrder, value)
        elif not np.isscalar(value):
            value = dict(value) if field.name == "logit_bias" else list(value)
        keywords[field.name] = value
        if field.name.endswith("_penalty"):
            # Python tells an empty history from a forgotten one, which the proto cannot.
            keywords.setdefault("output_token_ids", [])
    return keywords


def _options(request):
    options, *others = entries = [_keywords(params) for params in request.params]
    if others:
        options = {name: [entry.get(name) for entry in entries] for name in set().union(*entries)}
    output = request.output
    if request.HasField("mask"):
        rows = request.mask.rows or len(request.indices) or request.logits.rows
        options["mask"] = np.frombuffer(request.mask.data, np.int32).reshape(rows, -1)
    if output.HasField("max_kept"):
        options["max_kept"] = min(output.max_kept, request.logits.vocab)
    if output.HasField("logprobs"):
        options["logprobs"] = _name(pb.LogprobKind, output.logprobs.kind)
        options["top_logprobs"] = min(output.logprobs.top_n, request.logits.vocab)
        options["logprob_token_ids"] = list(output.logprobs.token_ids)
        options["target_ids"] = list(output.logprobs.target_ids) or None
        options["entropy"] = output.logprobs.entropy
    if request.drafts:
        options["drafts"] = [list(draft.token_ids) for draft in request.drafts]
        options["draft_parents"] = [list(draft.parents) for draft in request.drafts]
    return options | {
        "indices": list(request.indices) or None,
        "num_samples": request.num_samples or 1,
        "probabilities": request.logits.probabilities,
        "kept": output.kept,
        "kept_mask": output.kept_mask,
    }


def _through_python(sampler, request, convert):
    """Python reports no seeds for each output, so those are absent from the response."""
    result = sampler.sample(convert(rows_of(request.logits)), check=False, **_options(request))
    tokens = on_host(result.token_ids)
    response = pb.SampleResponse(token_ids=tokens.ravel().tolist())
    for row, reason in result.errors.items():
        response.errors.add(row=row, reason=f"REASON_{reason.upper()}")
    scores = result.logprobs
    masks = on_host(result.kept_mask) if request.output.kept_mask else None
    for row in range(len(tokens) if result.kept or scores or masks is not None else 0):
        details = response.details.add()
        # Where the proto has no bytes, an array has zeros.
        if masks is not None and masks[row].any():
            details.kept_mask = masks[row].tobytes()
        if result.kept:
            fields = {
                name: np.array(part).tolist() for name, part in vars(result.kept[row]).items()
            }
            details.kept.CopyFrom(pb.Kept(**fields))
        if scores and tokens[row, 0] >= 0:
            fields = {
                name: part[row].tolist() for name, part in vars(scores).items() if part is not None
            }
            listed = sum(token >= 0 for token in fields["top_token_ids"])
            del fields["top_token_ids"][listed:], fields["top"][listed:]
            details.logprobs.CopyFrom(pb.Logprobs(**fields))
    return response
