import subprocess
import sys

from tests.support.server import ROOT


def test_the_benchmark_runs_on_the_extract_of_vllm(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "client/python/src"))
    bench = [sys.executable, "-m", "tests.engines.bench", "--folder", tmp_path]
    subprocess.run([*bench, "pack"], cwd=ROOT, check=True)
    small = ["--device", "cpu", "--vocab", "1000", "--rounds", "1", "--rows", "1", "5"]
    table = subprocess.check_output([*bench, "run", *small], cwd=ROOT, text=True)
    assert table.count("x |") == 4
