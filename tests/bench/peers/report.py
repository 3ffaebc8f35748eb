"""Markdown tables and a plot from a run's results."""

import statistics

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from tests.bench.peers.cells import BATCHES, HEADLINE, MODES, Cell, read_times
from tests.bench.peers.summary import Comparison

MODE_TITLES = {
    "greedy": "greedy",
    "temperature": "temperature 0.8",
    "min_p": "min-p 0.05",
    "top_k": "top-k 50",
    "top_p": "top-p 0.9",
    "top_k_first": "top-k, then top-p",
    "joint": "top-k and top-p, joint",
}
PEER_NAMES = {
    "flashinfer": "FlashInfer",
    "freetoken": "FreeToken",
    "hpcops": "HPC-Ops",
    "pytorch": "PyTorch",
    "tokenspeed": "TokenSpeed",
    "torch": "PyTorch",
    "trtllm": "TensorRT-LLM",
    "vllm": "vLLM",
}
HEADLINE_TITLE = f"{HEADLINE.dtype} LLM-like logits, vocabulary {HEADLINE.vocab:,}"
OUR_COLOUR, PEER_COLOUR, FLOOR_COLOUR = "#0072b2", "#d55e00", "#888888"


def report(csv_path, png_path):
    comparison = Comparison(read_times(csv_path))
    for mode in MODES:
        for cell in _headline_cells(mode):
            if cell not in comparison.times:
                raise ValueError(f"{csv_path} has no time of ours for {cell}")
    print(f"Microseconds a call, ours / the fastest peer's, for {HEADLINE_TITLE}:\n")
    print(*_headline_table(comparison), sep="\n")
    print("\nSpeed-up over each cell's fastest peer:\n")
    print(*_speedup_table(comparison), sep="\n")
    _plot(comparison).savefig(png_path, dpi=110)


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
        pairs = [
            (comparison.times[cell].us, *comparison.peer(cell)) for cell in _headline_cells(mode)
        ]
        names = dict.fromkeys(PEER_NAMES[name] for _, _, name in pairs)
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


def _plot(comparison):
    figure = Figure(figsize=(12, 6.4), layout="constrained")
    figure.suptitle(f"From logits on an H100 to token ids: {HEADLINE_TITLE}")
    panels = figure.subplots(2, 4).ravel()
    for panel, mode in zip(panels, MODES, strict=False):
        _plot_mode(panel, comparison, mode)
    highest = max(panel.get_ylim()[1] for panel in panels)
    for panel in panels[:-1]:
        panel.set_ylim(1, highest)
    for panel in panels[::4]:
        panel.set_ylabel("microseconds a call")
    _plot_speedups(panels[-1], comparison)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _plot_mode(panel, comparison, mode):
    ours = [comparison.times[cell].us for cell in _headline_cells(mode)]
    theirs = [comparison.peer(cell)[0] for cell in _headline_cells(mode)]
    panel.loglog(BATCHES, ours, "o-", color=OUR_COLOUR, label="tokendraw")
    panel.loglog(BATCHES, theirs, "s-", color=PEER_COLOUR, label="fastest peer")
    panel.loglog(BATCHES, _floors(comparison), "--", color=FLOOR_COLOUR, label="reading once")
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
        ylabel="speed-up over the fastest peer",
    )
    panel.set_yscale("log", base=2)
    panel.yaxis.set_major_formatter("{x:g}x")
    panel.yaxis.set_minor_formatter(NullFormatter())
