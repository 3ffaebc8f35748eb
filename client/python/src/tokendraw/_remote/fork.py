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

BEFORE: Hooks = {}
IN_PARENT: Hooks = {}
IN_CHILD: Hooks = {}


def inherited(what: str) -> Error:
    return Error(
        f"{what} was inherited through a fork and belongs to the parent process; "
        "make the client after the fork, or start processes with the spawn method",
        StatusCode.FAILED_PRECONDITION,
    )


def at(when: Hooks, owner: T, hook: Callable[[T], object]) -> None:
    """Calls hook(owner) at each fork for as long as the owner lives."""
    when[weakref.ref(owner, when.pop)] = hook


def _run(hooks: Hooks) -> None:
    for reference, hook in hooks.copy().items():
        if (owner := reference()) is not None:
            hook(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _run(BEFORE),
        after_in_parent=lambda: _run(IN_PARENT),
        after_in_child=lambda: _run(IN_CHILD),
    )
