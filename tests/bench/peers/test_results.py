import pytest

from tests.bench.peers.cells import BATCHES, HEADLINE, MODES, SOURCES, Cell, read_times, recorded
from tests.bench.peers.report import report
from tests.bench.peers.results import Results
from tests.bench.peers.steps import FLOOR, OURS, Outcome, Step
from tests.bench.peers.summary import Comparison, verdict


def test_the_cells_are_those_of_the_recorded_survey():
    synthetic = [source for source in SOURCES if source.logits != "gpt2"]
    assert {Cell(m, *s, n) for m in MODES for s in synthetic for n in BATCHES} == set(recorded())


def test_a_cell_is_compared_with_the_faster_of_this_run_and_the_record(tmp_path, capsys):
    results = Results(tmp_path)
    for cell, times in recorded().items():
        results.add(Step(OURS, "", cell), Outcome(times.fastest_peer_us / 2))
        results.add(Step("vllm", "", cell), Outcome(times.fastest_peer_us * 3))
    lost = Cell("top_k", *HEADLINE, 64)
    results.add(Step("flashinfer", "slow", lost), Outcome(500))
    results.add(Step("flashinfer", "fast", lost), Outcome(10))
    results.add(Step(FLOOR, "", lost._replace(mode="greedy")), Outcome(7))
    results.write_times()

    times = read_times(tmp_path / "peers.csv")
    assert times[lost][1:] == (7, 10, "flashinfer")
    comparison = Comparison(times)
    assert comparison.mean_speedups(real=False)["joint"] == pytest.approx(2, rel=0.01)
    assert "  Cells behind: 1" in verdict(comparison)
    report(tmp_path / "peers.csv", tmp_path / "plot.png")
    assert "/ 10.0 |" in capsys.readouterr().out
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_only_our_own_mistakes_fail_a_run(tmp_path):
    results, cell = Results(tmp_path), Cell("greedy", *HEADLINE, 1)
    results.add(Step("vllm", "", None), Outcome(error='Traceback\n  File "x"\n    y\nOSError: z'))
    assert "   would not run: OSError: z" in results.checks()
    assert not results.ours_failed()
    results.add(Step(OURS, "", cell), Outcome(3, checked_rows=64, wrong_rows=1))
    assert results.ours_failed()
