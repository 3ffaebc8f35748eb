"""Collects the outcomes of a run and writes them out."""

import csv
import statistics

from tests.bench.peers.cells import CUMULATIVE, RACE, Cell, Times, format_us, recorded, write_times
from tests.bench.peers.steps import FLOOR, KEPT_SETS, OURS

NOT_RUN = (
    "TensorRT-LLM, HPC-Ops and SonicSampler (recorded times only), TokenSpeed's CuTe DSL argmax"
    " (needs the CUTLASS DSL), FlashInfer's batch-invariant samplers (need sm_100)"
)


class Results:
    def __init__(self, folder):
        self._folder = folder
        self._outcomes = {}
        folder.mkdir(parents=True, exist_ok=True)
        self._append("w", "contender", "route", *Cell._fields, "us", "rows", "wrong_rows", "error")

    def add(self, step, outcome):
        self._outcomes[step] = outcome
        cell = step.cell or [""] * len(Cell._fields)
        figures = (format_us(outcome.us), outcome.checked_rows, outcome.wrong_rows)
        self._append("a", step.contender, step.route, *cell, *figures, reason(outcome))

    def times(self):
        timed = {}
        for step, outcome in self._outcomes.items():
            if outcome.us:
                timed.setdefault(step.cell, []).append((outcome.us, step))

        def fastest(cell, wanted):
            found = ((us, step.contender) for us, step in timed.get(cell, ()) if wanted(step))
            return min(found, default=(None, ""))

        # Greedy's one route has no draw, and so counts for both.
        return {
            cell: Times(
                fastest(cell, lambda step: step.contender == OURS and step.route != CUMULATIVE)[0],
                fastest(cell, lambda step: step.contender == OURS and step.route != RACE)[0],
                fastest(cell._replace(mode="greedy"), lambda step: step.contender == FLOOR)[0],
                *fastest(cell, lambda step: step.contender not in (OURS, FLOOR)),
            )
            for cell in timed
        }

    def write_times(self):
        write_times(self._folder / "peers.csv", self.times())

    def ours_failed(self):
        ours = [*self._of(OURS).values(), *self._of(KEPT_SETS).values()]
        return any(outcome.wrong_rows for outcome in ours) or any(
            outcome.error for outcome in self._of(OURS).values()
        )

    def checks(self):
        if ratios := [
            times.floor_us / recorded()[cell].floor_us
            for cell, times in self.times().items()
            if times.floor_us and cell in recorded()
        ]:
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            yield f"Floor over the recorded one: median {statistics.median(ratios):.2f}, {spread}"
        for contender in dict.fromkeys(step.contender for step in self._outcomes):
            yield from self._check(contender)
        yield f"Not run: {NOT_RUN}"

    def _check(self, contender):
        outcomes = self._of(contender)
        checked, wrong, rounded = (
            sum(getattr(outcome, name) for outcome in outcomes.values())
            for name in ("checked_rows", "wrong_rows", "rounded_rows")
        )
        timed = len({step.cell for step, outcome in outcomes.items() if outcome.us})
        if contender == OURS:
            yield f"{OURS}: {timed} cells; {wrong} of {checked} tokens differ from the oracle's"
        elif contender == KEPT_SETS:
            yield (
                f"Kept sets against FlashInfer's: {checked - wrong - rounded} rows equal,"
                f" {rounded} differ by rounding at the top-p limit, {wrong} differ otherwise"
            )
        elif contender != FLOOR:
            yield f"{contender}: {timed} cells; {wrong} of {checked} tokens outside the kept set"
        problems = [
            f"  {step.route} {step.cell or 'would not run'}: "
            + (reason(outcome) or f"{outcome.wrong_rows} wrong rows")
            for step, outcome in outcomes.items()
            if outcome.error or outcome.wrong_rows
        ]
        yield from problems[:4]
        if len(problems) > 4:
            yield f"  and {len(problems) - 4} more, in routes.csv"

    def _of(self, contender):
        return {step: x for step, x in self._outcomes.items() if step.contender == contender}

    def _append(self, file_mode, *row):
        with (self._folder / "routes.csv").open(file_mode, newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(row)


def reason(outcome):
    """A traceback's exception, or a message as it is."""
    lines = outcome.error.splitlines()
    last_frame = max((i for i, line in enumerate(lines) if line.startswith("  File ")), default=0)
    return next((line[:200] for line in lines[last_frame:] if not line.startswith(" ")), "")
