"""Compares a run's times with the best known peer and floor of each cell."""

import statistics

from tests.bench.peers.cells import BATCHES, HEADLINE, MODES, SOURCES, Cell, Times, recorded


class Comparison:
    """Peers and floors are the lowest of `times`, the recorded survey and any `earlier` run."""

    def __init__(self, times, earlier=None):
        self.times = {cell: row for cell, row in times.items() if row.us}
        self._known = (times, earlier or {}, recorded())

    def peer(self, cell):
        """Its time and name, or None."""
        rows = (known.get(cell, Times()) for known in self._known)
        return min(
            ((r.fastest_peer_us, r.fastest_peer) for r in rows if r.fastest_peer), default=None
        )

    def floor_us(self, cell):
        floors = (known.get(cell, Times()).floor_us for known in self._known)
        return min(filter(None, floors), default=None)

    def speedups(self, *, real):
        """By cell, for GPT-2's logits or for the synthetic ones."""
        return {
            cell: peer[0] / row.us
            for cell, row in self.times.items()
            if (cell.logits == "gpt2") == real and (peer := self.peer(cell))
        }

    def mean_speedups(self, *, real):
        """Geometric means by mode, and last over "all"."""
        speedups = self.speedups(real=real)
        groups = {mode: [x for cell, x in speedups.items() if cell.mode == mode] for mode in MODES}
        groups["all"] = list(speedups.values())
        return {name: statistics.geometric_mean(group) for name, group in groups.items() if group}

    def describe(self, cell):
        if cell not in self.times:
            return ""
        us, peer = self.times[cell].us, self.peer(cell)
        return f"{us:.1f} ({peer[0] / us:.1f}x)" if peer else f"{us:.1f}"


def cell_table(comparison):
    yield f"Our microseconds (speed-up) at batch {' / '.join(map(str, BATCHES))}:"
    for mode in MODES:
        for source in SOURCES:
            entries = [comparison.describe(Cell(mode, *source, batch)) for batch in BATCHES]
            if any(entries):
                label = f"{mode} {source.dtype} {source.vocab} {source.logits}"
                yield f"  {label:29}" + "".join(f"{entry:>15}" for entry in entries)


def verdict(comparison):
    for real, kind in ((False, "synthetic"), (True, "GPT-2")):
        if speedups := comparison.speedups(real=real):
            means = comparison.mean_speedups(real=real)
            overall = f"{means.pop('all'):.2f}x the fastest peer"
            yield f"Geometric mean of {len(speedups)} {kind} cells: {overall}"
            yield "  " + ", ".join(f"{mode} {mean:.2f}" for mode, mean in means.items())
            behind = sorted((cell for cell in speedups if speedups[cell] < 1), key=speedups.get)
            yield f"  Cells behind: {len(behind)}"
            for cell in behind[:12]:
                (peer_us, peer), us = comparison.peer(cell), comparison.times[cell].us
                yield f"    {cell}: {us:.2f} us, {us / peer_us:.2f} times {peer}'s {peer_us:.2f}"
    for mode in ("greedy", "top_k_first"):
        cell = Cell(mode, *HEADLINE, max(BATCHES))
        if cell in comparison.times:
            us, floor_us = comparison.times[cell].us, comparison.floor_us(cell)
            yield f"{cell}: {us:.2f} us, {us / floor_us:.2f} times the floor's {floor_us:.2f}"
