"""Our CPU backend beside llama.cpp's sampler chain, on one core."""

import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from tests.bench.peers.cells import BUNDLE, HEADLINE, ROOT
from tests.bench.peers.logits import make_logits

ROWS = 64
# The two programs take turns, so that other load on the machine slows both alike.
ROUNDS = 3
CHAINS = {
    "top-k 50, top-p 0.9": ("top_k", 50, "top_p", 0.9),
    "top-p 0.9": ("top_p", 0.9),
    "top-n-sigma 1": ("top_n_sigma", 1),
    "typical 0.9": ("typical_p", 0.9),
    "XTC 0.1": ("xtc_threshold", 0.1, "xtc_probability", 1),
    "top-k 50, typical 0.9": ("top_k", 50, "typical_p", 0.9),
    "top-k 50, XTC 0.1": ("top_k", 50, "xtc_threshold", 0.1, "xtc_probability", 1),
}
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
        for name, chain in CHAINS.items():
            arguments = [rows, HEADLINE.vocab, *chain]
            rounds = [(_time(ours, arguments), _time(theirs, arguments)) for _ in range(ROUNDS)]
            our_us, their_us = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {name} | {our_us:.1f} | {their_us:.1f} | {their_us / our_us:.1f}x |")


def _time(program, arguments):
    return float(subprocess.check_output([program, *map(str, arguments)]))
