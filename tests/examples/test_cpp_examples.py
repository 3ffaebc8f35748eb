import subprocess

import numpy as np
import pytest
import tokendraw

from tests.support.server import BUNDLE, Server


def run(program, *arguments):
    done = subprocess.run(
        [BUNDLE / "bin" / program, *arguments], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    return [int(token) for token in done.stdout.split()]


def test_the_sidecar_loop_draws_what_an_inline_call_does(backend):
    with Server("--shared_socket={folder}/buffers", backend=backend) as server:
        tokens = run("sidecar_loop", server.address, server.folder / "buffers")
        assert server.metric("tokendraw_logits_bytes_total", transport="shared_memory") > 0
        client = tokendraw.Client(server.address)
        expected = [0]
        for step in range(16):
            logits = np.full((1, 32000), -20, np.float32)
            logits[0, expected[-1] + 1 : expected[-1] + 4] = 0
            expected.append(client.sample(logits, top_p=0.9, seed=7, offset=step).token_ids.item())
    assert tokens == expected[1:]


@pytest.mark.gpu
def test_the_overlapped_batches_draw_what_the_cpu_does():
    logits = np.zeros((8, 128256), np.float32)
    with Server() as server:
        client = tokendraw.Client(server.address)
        expected = [
            client.sample(logits, top_k=50, top_p=0.9, seed=batch, offset=step).token_ids
            for batch in range(2)
            for step in range(4)
        ]
    assert run("overlap") == np.concatenate(expected).ravel().tolist()
