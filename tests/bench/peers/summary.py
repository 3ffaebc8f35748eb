"""Compares a run's times with the best known peer and floor of each cell."""

import statistics

from tests.bench.peers.cells import (
    BATCHES,
    CUMULATIVE,
    HEADLINE,
    MODES,
    PEER_NAMES,
    RACE,
    SOURCES,
    Cell,
    Times,
    recorded,
)

BEHIND = 1.05


def merge(times, other):
    """Our times from `times` alone, with the lower floor and the faster peer of the two."""

    def merged(*rows):
        floor_us = min((row.floor_us for row in rows if row.floor_us), default=None)
        peers = ((row.fastest_peer_us, row.fastest_peer) for row in rows if row.fastest_peer)
        return Times(rows[0].us, rows[0].cumulative_us, floor_us, *min(peers, default=(None, "")))

    return {
        cell: merged(times.get(cell, Times()), other.get(cell, Times())) for cell in times | other
    }


class Comparison:
    """One draw of ours, beside the lowest peers and floors of `times` and the recorded survey."""

    def __init__(self, times, draw=RACE):
        self.draw = draw
        self._rows = merge(times, recorded())
        ours = {c: row.cumulative_us if draw == CUMULATIVE else row.us for c, row in times.items()}
        self.us = {cell: us for cell, us in ours.items() if us}

    def peer(self, cell):
        """Its time and name, or None."""
        row = self._rows[cell]
        return (row.fastest_peer_us, PEER_NAMES[row.fastest_peer]) if row.fastest_peer else None

    def floor_us(self, cell):
        return self._rows[cell].floor_us

    def speedups(self, *, real):
        """By cell, for GPT-2's logits or for the synthetic ones."""
        return {
            cell: peer[0] / us
            for cell, us in self.us.items()
            if (cell.logits == "gpt2") == real and (peer := self.peer(cell))
        }

    def mean_speedups(self, *, real):
        """Geometric means by mode, and last over "all"."""
        speedups = self.speedups(real=real)
        groups = {mode: [x for cell, x in speedups.items() if cell.mode == mode] for mode in MODES}
        groups["all"] = list(speedups.values())
        return {name: statistics.geometric_mean(group) for name, group in groups.items() if group}

    def behind(self, *, real):
        """The worst first."""
        speedups = self.speedups(real=real)
        return sorted((cell for cell in speedups if speedups[cell] * BEHIND < 1), key=speedups.get)

    def describe(self, cell):
        if cell not in self.us:
            return ""
        us, peer = self.us[cell], self.peer(cell)
        return f"{us:.1f} ({peer[0] / us:.1f}x)" if peer else f"{us:.1f}"


def cell_table(comparison):
    batches = " / ".join(map(str, BATCHES))
    yield f"Our microseconds (speed-up) with draw = {comparison.draw}, at batch {batches}:"
    for mode in MODES:
        for source in SOURCES:
            entries = [comparison.describe(Cell(mode, *source, batch)) for batch in BATCHES]
            if any(entries):
                label = f"{mode} {source.dtype} {source.vocab} {source.logits}"
                yield f"  {label:29}" + "".join(f"{entry:>15}" for entry in entries)


def verdict(comparison):
    yield f"With draw = {comparison.draw}:"
    for real, kind in ((False, "synthetic"), (True, "GPT-2")):
        if speedups := comparison.speedups(real=real):
            means = comparison.mean_speedups(real=real)
            overall = f"{means.pop('all'):.2f}x the fastest peer"
            yield f"Geometric mean of {len(speedups)} {kind} cells: {overall}"
            yield "  " + ", ".join(f"{mode} {mean:.2f}" for mode, mean in means.items())
            behind = comparison.behind(real=real)
            yield f"  Cells more than {BEHIND - 1:.0%} behind: {len(behind)}"
            for cell in behind[:12]:
                (peer_us, peer), us = comparison.peer(cell), comparison.us[cell]
                yield f"    {cell}: {us:.2f} us, {us / peer_us:.2f} times {peer}'s {peer_us:.2f}"
    for mode in ("greedy", "top_k_first"):
        cell = Cell(mode, *HEADLINE, max(BATCHES))
        if cell in comparison.us:
            us, floor_us = comparison.us[cell], comparison.floor_us(cell)
            yield f"{cell}: {us:.2f} us, {us / floor_us:.2f} times the floor's {floor_us:.2f}"
