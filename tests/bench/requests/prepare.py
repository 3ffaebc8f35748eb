"""Fills out/requests with all that a run needs, for a GPU machine that may have no network."""

import shutil

from tests.bench.peers.prepare import VLLM_FILES, download, unpack
from tests.bench.requests import rows

CONTROLS_AND_REPORTS = ("sample/logprob.py", "sample/penalties.py", "structured_outputs.py")


def prepare():
    rows.record()
    shutil.rmtree(rows.FOLDER / "vllm", ignore_errors=True)
    files = [*VLLM_FILES, *(f"vllm/v1/worker/gpu/{name}" for name in CONTROLS_AND_REPORTS)]
    unpack(download("vllm=="), files, rows.FOLDER)
    print(f"Ready. The benchmark reads {rows.FOLDER}.")
