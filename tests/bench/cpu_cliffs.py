"""Microseconds a row on one core, for awkward rows and parameters, by each draw."""

import time

import numpy as np
import tokendraw

from tests.bench.peers.cells import Source
from tests.bench.peers.logits import make_logits
from tests.python.support import LIBRARY

ROWS, VOCAB = 24, 128_256
MODES = {
    "temperature": {"temperature": 0.8},
    "T 1e-8": {"temperature": 1e-8},
    "min-p": {"min_p": 0.05},
    "k, p": {"top_k": 50, "top_p": 0.9},
    "top-p 0.9": {"top_p": 0.9},
    "top-p 0.999": {"top_p": 0.999},
    "top-k 1,000": {"top_k": 1000},
    "top-k 5,000": {"top_k": 5000},
    "k 64,000, p": {"top_k": 64_000, "top_p": 0.9},
    "n-sigma": {"top_n_sigma": 1.0},
    "typical": {"typical_p": 0.9},
    "eta": {"eta_cutoff": 1e-3},
    "XTC": {"xtc_threshold": 0.01, "xtc_probability": 1.0},
}


def kinds_of_rows() -> dict[str, np.ndarray]:
    llm = make_logits(Source("fp32", VOCAB, "llm"), ROWS, "cpu").numpy()
    normal = np.random.default_rng(0).standard_normal((ROWS, VOCAB), np.float32)
    return {
        "LLM-like": llm,
        "3 N(0, 1)": 3 * normal,
        "flat": normal,
        "ties": np.round(normal),
        "all equal": np.zeros_like(normal),
        "rising": np.sort(3 * normal),
        "probabilities": np.exp(llm - llm.max(1, keepdims=True)),
    }


def microseconds(sampler: tokendraw.CpuSampler, rows: np.ndarray, **options: object) -> float:
    times = []
    for offset in range(7):
        began = time.perf_counter()
        sampler.sample(rows, seed=1, offset=offset, **options)
        times.append(time.perf_counter() - began)
    return 1e6 * float(np.median(times)) / ROWS


def main() -> None:
    kinds = kinds_of_rows()
    print("| Cumulative / race |", " | ".join(kinds), "|\n|---|" + "--:|" * len(kinds))
    with tokendraw.CpuSampler(threads=1, library=LIBRARY) as sampler:
        for mode, options in MODES.items():
            cells = []
            for kind, rows in kinds.items():
                if kind == "probabilities":
                    options = {**options, "temperature": 1, "probabilities": True}
                times = [
                    microseconds(sampler, rows, draw=d, **options) for d in ("cumulative", "race")
                ]
                cells.append("{:.0f} / {:.0f}".format(*times))
            print(f"| {mode} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
