"""The benchmark outlives whatever a peer does to its process."""

import os
import signal
import time

from tests.bench.peers.cells import HEADLINE, Cell
from tests.bench.peers.processes import in_this_process, supervise
from tests.bench.peers.steps import Outcome, Step
from tests.bench.peers.timing import CaptureError

CELLS = [Cell("top_k", *HEADLINE, batch) for batch in (1, 8)]


def fail(error):
    raise error


ROUTES = {
    "raises": lambda: fail(ValueError("bad shape")),
    "crashes": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "hangs": lambda: time.sleep(60),
    "breaks a capture": lambda: fail(CaptureError("invalidated")),
    "works": lambda: Outcome(us=1.5),
}


def unruly_steps(contender, cells):
    return [(Step(contender, name, cell), take) for cell in cells for name, take in ROUTES.items()]


def missing_steps(contender, cells):
    raise ImportError("no such peer")


def endless_steps(contender, cells):
    return [(Step(contender, "hangs", cells[0]), ROUTES["hangs"])]


def outcomes(make_steps, seconds=120, step_seconds=60):
    limits = {"seconds": seconds, "step_seconds": step_seconds}
    return list(supervise(make_steps, "peer", CELLS, start=os.getpid, **limits))


def test_a_peer_that_cannot_load_says_why():
    [(step, outcome)] = outcomes(missing_steps)
    assert step.cell is None
    assert "no such peer" in outcome.error


def test_a_failing_route_is_reported_once_and_the_rest_go_on():
    seen = outcomes(unruly_steps, step_seconds=4)
    assert [step.route for step, _ in seen] == [*ROUTES, "works"]
    reasons = ("bad shape", "status -9", "no answer", "invalidated")
    for (_, outcome), reason in zip(seen, reasons, strict=False):
        assert reason in outcome.error
    assert [(step.cell, outcome.us) for step, outcome in seen[4:]] == [(c, 1.5) for c in CELLS]


def test_this_process_goes_on_after_an_error_but_not_after_a_broken_capture():
    def steps(contender, cells):
        names = ("raises", "works", "breaks a capture")
        return [(Step(contender, name, cell), ROUTES[name]) for cell in cells for name in names]

    seen = list(in_this_process(steps, "ours", CELLS, start=os.getpid))
    assert [(step.route, outcome.us, bool(outcome.error)) for step, outcome in seen] == [
        ("raises", None, True),
        ("works", 1.5, False),
        ("breaks a capture", None, True),
    ]


def test_a_peer_is_stopped_at_its_deadline():
    [(step, outcome)] = outcomes(endless_steps, seconds=1)
    assert step.cell is None
    assert "stopped after 1 s" in outcome.error
