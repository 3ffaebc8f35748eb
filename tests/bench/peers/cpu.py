"""Our CPU backend beside llama.cpp's sampler chain, on one core."""

import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from tests.bench.peers.cells import BUNDLE, HEADLINE, MODES, ROOT
from tests.bench.peers.logits import make_logits

ROWS = 64
# The two programs take turns, so that other load on the machine slows both alike.
ROUNDS = 5
BUILD_LLAMA_CHAIN = """
set -e
. bazel/environment.sh
activate_toolchain
llama=$(conda_prefix tests/bench/peers/llama.yml)
"$CC" -O3 tests/bench/peers/llama_chain.c -o "$0" -I"$llama/include" -L"$llama/lib" -lllama \
  -Wl,-rpath,"$llama/lib" -Wl,--allow-shlib-undefined
"""


def compare():
    ours = BUNDLE / "bin" / "cpu_bench"
    if not ours.exists():
        raise SystemExit(f"{BUNDLE} has no bin/cpu_bench: set TOKENDRAW_BUNDLE to a test bundle")
    with tempfile.TemporaryDirectory() as folder:
        theirs, rows = Path(folder, "llama_chain"), Path(folder, "rows.f32")
        subprocess.run(["bash", "-c", BUILD_LLAMA_CHAIN, theirs], cwd=ROOT, check=True)
        make_logits(HEADLINE._replace(dtype="fp32"), ROWS, "cpu").numpy().tofile(rows)
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        print("| Mode | tokendraw, us a row | llama.cpp, us a row | Speed-up |\n|---|--:|--:|--:|")
        for name in ("top_k_first", "top_p"):
            arguments = [rows, HEADLINE.vocab, MODES[name].top_k, MODES[name].top_p]
            rounds = [(_time(ours, arguments), _time(theirs, arguments)) for _ in range(ROUNDS)]
            our_us, their_us = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {name} | {our_us:.1f} | {their_us:.1f} | {their_us / our_us:.1f}x |")


def _time(program, arguments):
    return float(subprocess.check_output([program, *map(str, arguments)]))
