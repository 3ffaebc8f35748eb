"""What is measured: modes, kinds of logits and batch sizes, and the peers' recorded times."""

import csv
import functools
import os
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[3]
PEERS_FOLDER = ROOT / "out" / "peers"
BUNDLE = Path(os.environ.get("TOKENDRAW_BUNDLE", ROOT / "out" / "test-bundle")).resolve()


class Mode(NamedTuple):
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    joint: bool = False


class Source(NamedTuple):
    dtype: str
    vocab: int
    logits: str


class Cell(NamedTuple):
    mode: str
    dtype: str
    vocab: int
    logits: str
    batch: int

    @property
    def source(self):
        return Source(self.dtype, self.vocab, self.logits)

    @classmethod
    def from_row(cls, row):
        return cls(row["mode"], row["dtype"], int(row["vocab"]), row["logits"], int(row["batch"]))

    def __str__(self):
        return f"{self.mode} {self.dtype} {self.vocab} {self.logits} batch {self.batch}"


MODES = {
    "greedy": Mode(temperature=0.0),
    "temperature": Mode(temperature=0.8),
    "min_p": Mode(min_p=0.05),
    "top_k": Mode(top_k=50),
    "top_p": Mode(top_p=0.9),
    "top_k_first": Mode(top_k=50, top_p=0.9),
    "joint": Mode(top_k=50, top_p=0.9, joint=True),
}
HEADLINE = Source("bf16", 128256, "llm")
SOURCES = (
    HEADLINE,
    Source("bf16", 128256, "flat"),
    Source("fp32", 128256, "llm"),
    Source("fp32", 128256, "flat"),
    Source("bf16", 32000, "llm"),
    Source("bf16", 262144, "llm"),
    Source("bf16", 50257, "gpt2"),
    Source("fp32", 50257, "gpt2"),
)
BATCHES = (1, 8, 64, 256)
DRAFT_LENGTH = 4
RACE, CUMULATIVE = "race", "cumulative"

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
    "sonic": "SonicSampler",
    "tokenspeed": "TokenSpeed",
    "torch": "PyTorch",
    "trtllm": "TensorRT-LLM",
    "vllm": "vLLM",
}


class Times(NamedTuple):
    """One row of a results file, in microseconds; None where nothing was measured."""

    us: float | None = None  # ours by the race, the kind of draw that the peers use
    cumulative_us: float | None = None
    floor_us: float | None = None
    fastest_peer_us: float | None = None
    fastest_peer: str = ""


def read_times(path):
    def times(row):
        numbers = (float(row[name]) if row.get(name) else None for name in Times._fields[:-1])
        return Times(*numbers, row["fastest_peer"])

    with Path(path).open(newline="") as file:
        reader = csv.DictReader(file)
        missing = {*Cell._fields, *Times._fields[2:]}.difference(reader.fieldnames or ())
        if missing:
            raise ValueError(f"{path} lacks the columns {', '.join(sorted(missing))}")
        return {Cell.from_row(row): times(row) for row in reader}


def write_times(path, times):
    with Path(path).open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow((*Cell._fields, *Times._fields))
        for cell in sorted(times, key=lambda cell: (cell.logits == "gpt2", cell)):
            *numbers, peer = times[cell]
            writer.writerow((*cell, *map(format_us, numbers), peer))


def format_us(us):
    return "" if us is None else f"{us:.2f}"


@functools.cache
def recorded():
    """A survey on an H100 80GB, which also timed TensorRT-LLM, HPC-Ops and SonicSampler."""
    return read_times(Path(__file__).with_name("recorded.csv"))
