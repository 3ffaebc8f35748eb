"""Keeps a forked child away from the connections and shared pages of its parent."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from grpc import StatusCode

from tokendraw._core.errors import Error

T = TypeVar("T")
Hooks = dict[weakref.ref[Any], Callable[[Any], object]]

_before: Hooks = {}
_in_parent: Hooks = {}
_in_child: Hooks = {}


def inherited(what: str) -> Error:
    return Error(
        f"{what} was inherited through a fork and belongs to the parent process; "
        "make the client after the fork, or start processes with the spawn method",
        StatusCode.FAILED_PRECONDITION,
    )


def before(owner: T, hook: Callable[[T], object]) -> None:
    """Like the next two, calls hook(owner) at each fork for as long as the owner lives."""
    _before[weakref.ref(owner, _before.pop)] = hook


def in_parent(owner: T, hook: Callable[[T], object]) -> None:
    _in_parent[weakref.ref(owner, _in_parent.pop)] = hook


def in_child(owner: T, hook: Callable[[T], object]) -> None:
    _in_child[weakref.ref(owner, _in_child.pop)] = hook


def _run(hooks: Hooks) -> None:
    for reference, hook in hooks.copy().items():
        if (owner := reference()) is not None:
            hook(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _run(_before),
        after_in_parent=lambda: _run(_in_parent),
        after_in_child=lambda: _run(_in_child),
    )
