import pytest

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
    read_times,
    recorded,
    write_times,
)
from tests.bench.peers.report import report
from tests.bench.peers.results import Results
from tests.bench.peers.steps import FLOOR, OURS, Outcome, Step
from tests.bench.peers.summary import Comparison, verdict


def test_the_cells_are_those_of_the_recorded_survey():
    synthetic = [source for source in SOURCES if source.logits != "gpt2"]
    assert {Cell(m, *s, n) for m in MODES for s in synthetic for n in BATCHES} == set(recorded())
    assert {times.fastest_peer for times in recorded().values()} <= set(PEER_NAMES)


def test_a_cell_is_compared_with_the_faster_of_this_run_and_the_record(tmp_path, capsys):
    results = Results(tmp_path)
    for cell, times in recorded().items():
        results.add(Step(OURS, RACE, cell), Outcome(times.fastest_peer_us / 2))
        results.add(Step(OURS, CUMULATIVE, cell), Outcome(times.fastest_peer_us / 4))
        results.add(Step("vllm", "", cell), Outcome(times.fastest_peer_us * 3))
    lost = Cell("top_k", *HEADLINE, 64)
    results.add(Step("flashinfer", "slow", lost), Outcome(500))
    results.add(Step("flashinfer", "fast", lost), Outcome(10))
    results.add(Step(FLOOR, "", lost._replace(mode="greedy")), Outcome(7))
    results.write_times()

    times = read_times(tmp_path / "peers.csv")
    assert times[lost][2:] == (7, 10, "flashinfer")
    comparison = Comparison(times)
    assert comparison.mean_speedups(real=False)["joint"] == pytest.approx(2, rel=0.01)
    cumulative = Comparison(times, CUMULATIVE)
    assert cumulative.mean_speedups(real=False)["joint"] == pytest.approx(4, rel=0.01)
    assert "  Cells more than 5% behind: 1" in verdict(comparison)
    report(tmp_path / "peers.csv", tmp_path / "plot.png")
    assert "/ 10.0 |" in capsys.readouterr().out
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_greedy_counts_for_both_draws_and_no_draw_for_the_other(tmp_path):
    results = Results(tmp_path)
    routes = {"greedy": "argmax", "top_k": RACE, "top_p": CUMULATIVE}
    for mode, route in routes.items():
        results.add(Step(OURS, route, Cell(mode, *HEADLINE, 1)), Outcome(3))
    assert [times[:2] for times in results.times().values()] == [(3, 3), (3, None), (None, 3)]


def test_a_run_of_ours_alone_takes_an_earlier_runs_peers_but_not_its_times(tmp_path, capsys):
    new, old, merged, plot = (tmp_path / name for name in ("new", "old", "merged", "plot.png"))
    lost, close = Cell("top_k", *HEADLINE, 1), Cell("top_k", *HEADLINE, 8)
    real, left_out = (Cell("top_k", "bf16", 50257, "gpt2", batch) for batch in (1, 8))
    write_times(new, {cell: Times(2, 1, 1) for cell in (*recorded(), real)})
    peers = {lost: 1.8, close: 1.95, real: 6, left_out: 7}
    write_times(old, {cell: Times(9, 9, 3, us, "vllm") for cell, us in peers.items()})

    report(new, plot, earlier=old, merged=merged)
    printed = capsys.readouterr().out
    race, cumulative = printed.split("### The cumulative draw")
    assert "| SonicSampler |" in race
    assert "| 3.00x |\n\nSynthetic cells more than 5% behind: 1 of 168." in race
    assert "| 6.00x |\n\nSynthetic cells more than 5% behind: 0 of 168." in cumulative
    assert read_times(merged)[real] == (2, 1, 1, 6, "vllm")
    assert read_times(merged)[left_out] == (None, None, 3, 7, "vllm")
    report(merged, plot)
    assert capsys.readouterr().out == printed


def test_a_run_with_one_draw_is_not_reported(tmp_path):
    write_times(tmp_path / "run", {cell: Times(2) for cell in recorded()})
    with pytest.raises(ValueError, match="no cumulative time"):
        report(tmp_path / "run", tmp_path / "plot.png")


def test_only_our_own_mistakes_fail_a_run(tmp_path):
    results, cell = Results(tmp_path), Cell("greedy", *HEADLINE, 1)
    results.add(Step("vllm", "", None), Outcome(error='Traceback\n  File "x"\n    y\nOSError: z'))
    assert "   would not run: OSError: z" in results.checks()
    assert not results.ours_failed()
    results.add(Step(OURS, "", cell), Outcome(3, checked_rows=64, wrong_rows=1))
    assert results.ours_failed()
