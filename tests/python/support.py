import asyncio
import contextlib
import os
import signal
import threading
import time

import numpy as np
import tokendraw
from tokendraw._core.parameters import PARAMETERS
from tokendraw._core.settings import SETTINGS

from tests.support.server import BUNDLE

LIBRARY = BUNDLE / "lib/libtokendraw.so"
SHARED_FLAG = "--shared_socket={folder}/lease.sock"
TRANSPORTS = [
    f"{style}-{way}"
    for style in ("blocking", "asyncio")
    for way in ("unary", "split", "stream", "shared", "shared-stream")
]
TRACEPARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
ROWS, VOCAB = 7, 140_001  # three parts of at least 1 MiB as float32


def lease_socket(server):
    return server.folder / "lease.sock"


def random_logits(rows=ROWS, vocab=VOCAB, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, vocab), np.float32) * 2


@contextlib.contextmanager
def open_sampler(transport, server, method="sample", **settings):
    """A blocking sample(), or step(), that goes the named way."""
    if "split" in transport:
        settings["connections"] = 3
    if "shared" in transport:
        settings["shared_socket"] = lease_socket(server)
    with contextlib.ExitStack() as stack:
        if "asyncio" in transport:
            loop = stack.enter_context(contextlib.closing(asyncio.new_event_loop()))
            run = loop.run_until_complete
            sampler = tokendraw.AsyncClient(server.address, **settings)
        else:
            run = lambda value: value  # noqa: E731
            sampler = tokendraw.Client(server.address, **settings)
        stack.callback(lambda client=sampler: run(client.close()))
        if "stream" in transport:
            sampler = sampler.stream()
            stack.callback(lambda: run(sampler.close()))
        yield lambda *arguments, **options: run(getattr(sampler, method)(*arguments, **options))


def freeze(server):
    server.process.send_signal(signal.SIGSTOP)
    os.waitpid(server.process.pid, os.WUNTRACED)


@contextlib.contextmanager
def restarting(server):
    """The server is dead on entry, and comes back while the block runs."""
    server.kill()
    starter = threading.Timer(0.1, server.start)
    starter.start()
    try:
        yield
    finally:
        starter.join()


def wait_until(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def on_host(array):
    if hasattr(array, "cpu"):
        return array.cpu().numpy()
    return array.get() if hasattr(array, "get") else np.asarray(array)


def as_arrays(options, convert):
    """The same options, with arrays made by `convert` from NumPy's wherever one can stand."""

    def padded(lists):
        return _matrix(*(() if ids is None else ids for ids in lists))

    def array_of(name, value):
        if name == "logit_bias":
            if isinstance(value, list):
                value = padded(value), padded(each and each.values() for each in value)
            elif isinstance(value, dict):
                value = np.array(list(value)), np.array(list(value.values()))
            return tuple(map(convert, value))
        if name in PARAMETERS and not isinstance(value, np.ndarray):
            to_number, dtype, default = PARAMETERS[name]
            numbers = np.vectorize(lambda one: default if one is None else to_number(one), [dtype])
            value = numbers(np.array(value, object)).astype(float if "float" in dtype else int)
        elif isinstance(value, list) and not isinstance(value[0], int):
            value = padded(value)
        return convert(value if isinstance(value, np.ndarray) else np.array(list(value)))

    return {
        name: value if name in SETTINGS else array_of(name, value)
        for name, value in options.items()
    }


def assert_same_result(actual, expected, rtol=0.0):
    def same(left, right):
        if left is None or right is None:
            assert left is right
            return
        left, right = on_host(left), on_host(right)
        assert (left.shape, left.dtype) == (right.shape, right.dtype)
        slack = rtol if left.dtype.kind == "f" else 0
        np.testing.assert_allclose(left, right, rtol=slack, atol=slack)

    same(actual.token_ids, expected.token_ids)
    same(actual.kept_mask, expected.kept_mask)
    assert actual.errors == expected.errors
    for ours, theirs in zip(actual.kept, expected.kept, strict=True):
        np.testing.assert_equal((ours.count, ours.cutoff), (theirs.count, theirs.cutoff))
        same(ours.token_ids, theirs.token_ids)
        same(ours.probs, theirs.probs)
    assert (actual.logprobs is None) == (expected.logprobs is None)
    for name, values in vars(expected.logprobs).items() if expected.logprobs else ():
        same(getattr(actual.logprobs, name), values)


def without_kept(options):
    """Less the lists of kept tokens, which are read on the host."""
    return {name: value for name, value in options.items() if name not in ("kept", "max_kept")}


def _masks(rows):
    words = -(-VOCAB // 32)
    return np.random.default_rng(1).integers(-(2**31), 2**31, (rows, words), np.int32)


def _matrix(*rows):
    """Pads the rows with -1."""
    width = max(map(len, rows))
    return np.array([[*row, *[-1] * (width - len(row))] for row in rows])


def _counts(rows):
    counts = np.zeros((rows, VOCAB), np.int32)
    counts[:, :64] = np.random.default_rng(2).integers(0, 3, (rows, 64))
    return counts


# Options for random_logits(), which between them use every keyword.
CASES = {
    "one seed": dict(top_k=50, top_p=0.9, seed=7, offset=3),
    "ids": dict(request_id="chat 7|2", traceparent=TRACEPARENT, capture=True, seed=7, offset=0),
    "stream wraps": dict(seed=2**64 - 1, offset=2**64 - 1, stream=2**32 - 3),
    "per row": dict(
        temperature=[0, 0.5, 1, None, 2, 1, 1],
        top_k=np.arange(ROWS) * 10,
        min_p=0.001,
        filter_order=["joint", "min_p_first", "temperature_last", None, *["top_k_first"] * 3],
        top_p=0.95,
        seed=7,
        offset=0,
    ),
    "own seeds": dict(seed=[2**64 - 1 - row for row in range(ROWS)], offset=range(ROWS), stream=4),
    "indices": dict(
        indices=[6, 0, 6, 3, 1], mask=_masks(5), seed=1, offset=0, num_samples=3, max_kept=4
    ),
    "indices in one part": dict(indices=[6, 5], seed=1, offset=0),
    "masks": dict(mask=_masks(ROWS), seed=2, offset=0, top_k=5, kept=True, kept_mask=True),
    "short mask": dict(
        mask=np.array([0b1011], np.uint32), seed=2, offset=0, top_logprobs=5, max_kept=0
    ),
    "common controls": dict(
        allowed_token_ids=range(0, 400, 2),
        banned_token_ids={2, 4},
        logit_bias={6: 3.0, 8: -np.inf},
        prompt_token_ids=np.arange(100),
        output_token_ids=[10, 10, 12],
        repetition_penalty=1.3,
        frequency_penalty=0.4,
        presence_penalty=0.2,
        seed=3,
        offset=0,
        kept=True,
        logprobs="adjusted",
        logprob_token_ids=[6, 8, 10],
    ),
    "own controls": dict(
        allowed_token_ids=[None, *([row, 50, 60] for row in range(1, ROWS))],
        output_token_ids=[[50] * row for row in range(ROWS)],
        logit_bias=[{60: float(row)} if row % 2 else None for row in range(ROWS)],
        frequency_penalty=np.linspace(0, 1, ROWS),
        seed=4,
        offset=0,
        top_k=20,
        num_samples=2,
        logprobs="drawn",
        top_logprobs=4,
    ),
    "signed seeds": dict(seed=np.arange(ROWS) - 3, offset=np.array(-1), top_p=0.9),
    "padded matrices": dict(
        allowed_token_ids=_matrix([], *(range(row, 40) for row in range(1, ROWS))),
        banned_token_ids=_matrix(*(range(20, 20 + row) for row in range(ROWS))),
        output_token_ids=_matrix(*([9, -1, VOCAB, -200, 9, 10][:row] for row in range(ROWS))),
        prompt_token_ids=[11, 2**31 + 12, -100],
        logit_bias=(
            _matrix(*([30, 31, 32][: row % 4] for row in range(ROWS))),
            np.linspace(-2, 2, 3 * ROWS, dtype=np.float32).reshape(ROWS, 3),
        ),
        repetition_penalty=1.5,
        frequency_penalty=0.5,
        seed=8,
        offset=0,
        top_k=30,
        kept=True,
    ),
    "slots": dict(
        slots=[8, 0, 3, 3, 5, 1, 2],
        temperature=np.linspace(0, 2, 9),
        offset=np.arange(9),
        allowed_token_ids=np.arange(64),
        banned_token_ids=[[slot] for slot in range(9)],
        logit_bias=(np.array([7, 12]), np.array([1.5, -1])),
        output_token_ids=[5, 5, 6],
        output_token_counts=_counts(9),
        prompt_mask=_masks(9),
        repetition_penalty=np.linspace(1, 2, 9),
        frequency_penalty=0.3,
        presence_penalty=0.1,
        mask=_masks(ROWS),
        seed=9,
        kept=True,
    ),
    "failed rows": dict(
        allowed_token_ids=[1, 2],
        banned_token_ids=[[], [], [1, 2], [], [], [], [1, 2]],
        seed=5,
        offset=0,
        check=False,
        kept=True,
        kept_mask=True,
        logprobs="tempered",
        top_logprobs=3,
        logprob_token_ids=[1],
    ),
    "race and more filters": dict(
        draw=["race", "cumulative", None, *["race"] * 4],
        top_n_sigma=[2, *[None] * 6],
        typical_p=[None, 0.3, *[None] * 4, 0.9],
        epsilon_cutoff=[0, 0, 1e-3, 0, 0, 0, 0],
        eta_cutoff=[0, 0, 0, 0.1, 0, 0, 0],
        xtc_threshold=0.002,
        xtc_probability=[0, 0, 0, 0, 1, 0, 0.5],
        min_keep=3,
        seed=10,
        offset=0,
        num_samples=2,
        max_kept=5,
    ),
    "scores": dict(
        target_ids=[0, 5, -100, VOCAB, VOCAB - 1, 2**32, 9], entropy=True, seed=11, offset=0
    ),
    "drafts": dict(
        indices=[*range(ROWS), *range(ROWS)][::-1],
        drafts=[[1, 2, 1, 2, 1, 2], [2, 1, -1, 1, 2, 1]],
        draft_parents=[-1, -1, 0, 0, 1, 1],
        allowed_token_ids=[1, 2],
        temperature=[1, 3],
        frequency_penalty=0.5,
        output_token_ids=[1],
        kept_mask=True,
        seed=12,
        offset=0,
        top_logprobs=2,
    ),
    "negative probabilities": dict(probabilities=True, seed=6, offset=0, check=False),
}


class Recording:
    """A sampler that notes its calls' options."""

    def __init__(self, sampler):
        self.sampler, self.calls = sampler, []

    def sample(self, logits, **options):
        self.calls.append(options)
        return self.sampler.sample(logits, **options)
