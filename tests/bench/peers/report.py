"""Markdown tables and a plot from a run's results."""

import statistics

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from tests.bench.peers.cells import (
    BATCHES,
    CUMULATIVE,
    HEADLINE,
    MODE_TITLES,
    MODES,
    RACE,
    Cell,
    read_times,
    write_times,
)
from tests.bench.peers.summary import BEHIND, Comparison, merge

DRAW_TITLES = {RACE: "the race", CUMULATIVE: "the cumulative draw"}
HEADLINE_TITLE = f"{HEADLINE.dtype} LLM-like logits, vocabulary {HEADLINE.vocab:,}"
OUR_COLOUR, PEER_COLOUR, FLOOR_COLOUR = "#0072b2", "#d55e00", "#888888"


def report(csv_path, png_path, *, earlier=None, merged=None):
    times = merge(read_times(csv_path), read_times(earlier) if earlier else {})
    race, cumulative = Comparison(times, RACE), Comparison(times, CUMULATIVE)
    for comparison in (race, cumulative):
        for cell in (cell for mode in MODES for cell in _headline_cells(mode)):
            if cell not in comparison.us:
                raise ValueError(f"{csv_path} has no {comparison.draw} time for {cell}")
    for comparison in (race, cumulative):
        print(*_section(comparison), sep="\n")
    _plot(race, cumulative).savefig(png_path, dpi=110)
    if merged:
        write_times(merged, times)


def _section(comparison):
    yield f"### {DRAW_TITLES[comparison.draw].capitalize()}\n"
    yield f"Microseconds a call, ours / the fastest peer's, for {HEADLINE_TITLE}:\n"
    yield from _headline_table(comparison)
    cell = Cell("top_k_first", *HEADLINE, max(BATCHES))
    reads = comparison.us[cell] / comparison.floor_us(cell)
    yield f"\nTop-k then top-p at batch {cell.batch} takes {reads:.2f} times one read."
    yield "\nSpeed-up over each cell's fastest peer:\n"
    yield from _speedup_table(comparison)
    for real, kind in ((False, "Synthetic"), (True, "GPT-2")):
        if count := len(comparison.speedups(real=real)):
            behind = comparison.behind(real=real)
            yield f"\n{kind} cells more than {BEHIND - 1:.0%} behind: {len(behind)} of {count}."
            if behind:
                yield ""
                yield from _behind_table(comparison, behind)
    yield ""


def _headline_cells(mode):
    return [Cell(mode, *HEADLINE, batch) for batch in BATCHES]


def _floors(comparison):
    return [comparison.floor_us(cell) for cell in _headline_cells("greedy")]


def _row(*entries):
    return f"| {' | '.join(entries)} |"


def _headline_table(comparison):
    yield _row("Mode", *(f"Batch {batch}" for batch in BATCHES), "Fastest peers")
    yield "|---|" + "--:|" * len(BATCHES) + "---|"
    yield _row("read the logits once", *(f"{us:.1f}" for us in _floors(comparison)), "")
    for mode in MODES:
        pairs = [(comparison.us[cell], *comparison.peer(cell)) for cell in _headline_cells(mode)]
        names = dict.fromkeys(name for _, _, name in pairs)
        times = (f"**{ours:.1f}** / {theirs:.1f}" for ours, theirs, _ in pairs)
        yield _row(MODE_TITLES[mode], *times, ", ".join(names))


def _speedup_table(comparison):
    yield _row("Mode", "Cells", "Geometric mean", "Least", "Most", "GPT-2 logits, geometric mean")
    yield "|---|" + "--:|" * 5
    speedups, real = comparison.speedups(real=False), comparison.mean_speedups(real=True)
    for name, mean in comparison.mean_speedups(real=False).items():
        group = [speedup for cell, speedup in speedups.items() if name in (cell.mode, "all")]
        figures = (f"{x:.2f}x" if x else "" for x in (mean, min(group), max(group), real.get(name)))
        yield _row(MODE_TITLES.get(name, name), str(len(group)), *figures)


def _behind_table(comparison, cells):
    yield _row("Mode", "Logits", "Batch", "Ours", "Peer's", "Ours over the peer's", "Peer")
    yield "|---|---|" + "--:|" * 4 + "---|"
    for cell in cells:
        us, (peer_us, peer) = comparison.us[cell], comparison.peer(cell)
        logits = f"{cell.dtype} {cell.logits}, {cell.vocab:,}"
        figures = (f"{x:.2f}" for x in (us, peer_us, us / peer_us))
        yield _row(MODE_TITLES[cell.mode], logits, str(cell.batch), *figures, peer)


def _plot(race, cumulative):
    figure = Figure(figsize=(12, 6.4), layout="constrained")
    figure.suptitle(f"From logits on an H100 to token ids: {HEADLINE_TITLE}")
    panels = figure.subplots(2, 4).ravel()
    for panel, mode in zip(panels, MODES, strict=False):
        _plot_mode(panel, race, cumulative, mode)
    highest = max(panel.get_ylim()[1] for panel in panels)
    for panel in panels[:-1]:
        panel.set_ylim(1, highest)
    for panel in panels[::4]:
        panel.set_ylabel("microseconds a call")
    _plot_speedups(panels[-1], race)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def _plot_mode(panel, race, cumulative, mode):
    cells = _headline_cells(mode)
    for comparison, style in ((race, "o-"), (cumulative, ".:")):
        ours, label = [comparison.us[cell] for cell in cells], DRAW_TITLES[comparison.draw]
        panel.loglog(BATCHES, ours, style, color=OUR_COLOUR, label=f"tokendraw, {label}")
    theirs = [race.peer(cell)[0] for cell in cells]
    panel.loglog(BATCHES, theirs, "s-", color=PEER_COLOUR, label="fastest peer")
    panel.loglog(BATCHES, _floors(race), "--", color=FLOOR_COLOUR, label="reading once")
    panel.set(title=MODE_TITLES[mode], xlabel="batch", xticks=BATCHES, xticklabels=BATCHES)
    panel.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    panel.yaxis.set_major_formatter("{x:g}")
    panel.minorticks_off()


def _plot_speedups(panel, comparison):
    speedups = comparison.speedups(real=False)
    ordered = sorted(speedups.values())
    panel.semilogy(range(1, len(ordered) + 1), ordered, ".", color=OUR_COLOUR)
    panel.axhline(1, color=PEER_COLOUR)
    panel.set(
        title=f"geometric mean {statistics.geometric_mean(ordered):.2f}x",
        xlabel=f"all {len(ordered)} cells, in order",
        ylabel="the race's speed-up",
    )
    panel.set_yscale("log", base=2)
    panel.yaxis.set_major_formatter("{x:g}x")
    panel.yaxis.set_minor_formatter(NullFormatter())
