"""GPU time a call, without Python or launch overhead and with nothing left in L2."""

import functools
import math
import statistics

import torch

REPLAYS = 9
EVICTION_BYTES = 256 << 20


class CaptureError(RuntimeError):
    """A failed capture leaves PyTorch's allocator and generators unusable in this process."""


@functools.cache
def use_side_stream():
    """The default stream cannot be captured."""
    torch.cuda.set_stream(torch.cuda.Stream())


def capture(call, batches):
    """One graph of call(batch) for every batch, replayed once, and its results.

    `call` must have run once already.
    """
    graph = torch.cuda.CUDAGraph()
    try:
        graph.capture_begin(pool=_pool_owner().pool())
        results = [call(batch) for batch in batches]
        graph.capture_end()
    except Exception as error:
        raise CaptureError(f"capture failed: {error}") from error
    graph.replay()
    return graph, results


def time_calls(call, batches, slow_us=math.inf):
    """The median time of a captured call, and the results. One over `slow_us` is timed once."""
    graph, results = capture(call, batches)
    us = median_us(graph.replay, 1) / len(batches)
    if us <= slow_us:
        us = median_us(graph.replay, REPLAYS) / len(batches)
    return us, results


def median_us(enqueue, repeats):
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(repeats)]
    for start, end in events:
        # Reading evicts without leaving dirty lines to write back during the measurement. It also
        # keeps the GPU busy until the work behind it is queued.
        _eviction_buffer().sum()
        start.record()
        enqueue()
        end.record()
    torch.cuda.synchronize()
    return 1000 * statistics.median(start.elapsed_time(end) for start, end in events)


@functools.cache
def _eviction_buffer():
    return torch.zeros(EVICTION_BYTES // 4, device="cuda")


@functools.cache
def _pool_owner():
    """Graphs share the memory pool of this one, so that a capture seldom calls cudaMalloc."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    torch.zeros(1, device="cuda")
    graph.capture_end()
    return graph
