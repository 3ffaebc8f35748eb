"""A run's CSV, and the Markdown table of it."""

import csv
import statistics
from pathlib import Path
from typing import NamedTuple

# A time counts as slower than an earlier one beyond this factor and these microseconds.
SLOWER_FACTOR, SLOWER_US = 1.1, 1.0


class Row(NamedTuple):
    """A time is None where nothing was measured, and does not count beside an error."""

    request: str
    dtype: str
    vocab: int
    batch: int
    us: float | None = None
    floor_us: float | None = None
    vllm_us: float | None = None
    error: str = ""
    vllm_error: str = ""

    @property
    def key(self):
        return self[:4]


def write(file, rows):
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(Row._fields)
    writer.writerows([f"{x:.2f}" if isinstance(x, float) else x for x in row] for row in rows)


def read(path):
    def parse(request, dtype, vocab, batch, *rest):
        times = (float(text) if text else None for text in rest[:3])
        return Row(request, dtype, int(vocab), int(batch), *times, *rest[3:])

    with Path(path).open(newline="") as file:
        lines = csv.reader(file)
        if tuple(next(lines, ())) != Row._fields:
            raise ValueError(f"{path} does not have the columns {','.join(Row._fields)}")
        return [parse(*line) for line in lines]


def table(rows, earlier=()):
    """Our times beside those of an earlier run, if one is given, or else beside vLLM's."""
    if earlier:
        name, others = "the earlier run", {row.key: (row.us, row.error) for row in earlier}
    else:
        name, others = "vLLM", {row.key: (row.vllm_us, row.vllm_error) for row in rows}
    others = {key: other for key, other in others.items() if any(other)}
    yield from _grid(rows, others, name)
    yield ""
    right = [row for row in rows if row.us and not row.error]
    if reads := [row.us / row.floor_us for row in right if row.floor_us]:
        yield f"Our time over one read of the logits: {_spread(reads)}."
    their_us = {key: us for key, (us, error) in others.items() if not error}
    pairs = [(row, their_us[row.key]) for row in right if row.key in their_us]
    if pairs:
        yield f"Our speed-up over {name}: {_spread([us / row.us for row, us in pairs])}."
    if earlier:
        slower = [(row, us) for row, us in pairs if row.us > SLOWER_FACTOR * us + SLOWER_US]
        yield f"Cells over {SLOWER_FACTOR - 1:.0%} plus {SLOWER_US:g} us slower: {len(slower)}."
        for row, us in slower:
            yield f"- {_describe(row)}: {row.us:.1f} us, against {us:.1f}"
    for row in rows:
        if row.error:
            yield f"- We failed {_describe(row)}: {row.error}"
        if error := others.get(row.key, (None, ""))[1]:
            yield f"- {_describe(row)} failed in {name}: {error}"


def _grid(rows, others, name):
    batches = sorted({row.batch for row in rows})
    one_shape = len({(row.dtype, row.vocab) for row in rows}) == 1
    lines = {}
    for row in rows:
        title = row.request if one_shape else f"{row.request}, {row.dtype} {row.vocab:,}"
        entry = _figure(row.us, row.error)
        if row.key in others:
            entry = f"**{entry}** / {_figure(*others[row.key])}"
        lines.setdefault(title, {})[row.batch] = entry
    # Requests with drafts or other shapes have floors of their own.
    if len(floors := {(row.batch, row.floor_us) for row in rows}) == len(batches):
        lines = {"read the logits once": {batch: _figure(us) for batch, us in floors}} | lines
    heading = f"Microseconds, ours / {name}'s" if others else "Microseconds"
    yield f"| {heading} | {' | '.join(f'Batch {batch}' for batch in batches)} |"
    yield "|---|" + "--:|" * len(batches)
    for title, entries in lines.items():
        yield f"| {title} | {' | '.join(entries.get(batch, '') for batch in batches)} |"


def _figure(us, error=""):
    return "failed" if error or not us else f"{us:.1f}"


def _spread(ratios):
    mean, cells = statistics.geometric_mean(ratios), f"{len(ratios)} cells"
    return f"{mean:.2f} as the geometric mean of {cells}, {min(ratios):.2f} to {max(ratios):.2f}"


def _describe(row):
    return f"{row.request} {row.dtype} {row.vocab} batch {row.batch}"
