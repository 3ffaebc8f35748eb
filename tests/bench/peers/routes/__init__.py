"""Each contender's ways from logits on the device to token ids.

A module's ROUTES maps a mode to functions of (logits, mode); the fastest one counts for a cell.
Ours has a route for each draw, and each counts for its own column.
VERIFIERS maps names to functions of (logits, mode, drafts), which drafts.py times.
"""

import functools
import sys
import types

import torch

SEED = 0x1234_5678_9ABC
OFFSET = 8


@functools.cache
def per_row(value, rows, dtype=torch.float32):
    """A parameter tensor. It is made by the call that precedes a capture, and so is not timed."""
    return torch.full((rows,), value, dtype=dtype, device="cuda")


@functools.cache
def row_numbers(rows, dtype=torch.int32):
    return torch.arange(rows, dtype=dtype, device="cuda")


def provide_module(name, **members):
    """Takes the place of a part of a peer's engine that its sampler imports."""
    sys.modules[name] = types.ModuleType(name)
    vars(sys.modules[name]).update(members)
