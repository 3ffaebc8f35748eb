"""The server draws a long race in rounds, and its answer is that of one draw."""

import numpy as np
import pytest
import tokendraw

from tests.python.support import LIBRARY, assert_same_result, random_logits, wait_until

VOCAB = 1 << 18  # 64 samples a round
REPORTS = {
    "tokens": {},
    "everything": {
        "top_p": 0.99,
        "kept": True,
        "max_kept": 5,
        "kept_mask": True,
        "logprobs": "raw",
        "top_logprobs": 3,
        "logprob_token_ids": [7, 9],
        "logit_bias": {3: 8.0},
    },
}


@pytest.mark.parametrize("samples", [64, 65, 150])
@pytest.mark.parametrize("report", REPORTS)
def test_rounds_change_nothing(server, report, samples):
    logits = random_logits(3, VOCAB)
    logits[1, 5] = np.nan
    draws = ["race", "race", "cumulative"]
    options = {"draw": draws, "seed": 4, "offset": 0, "num_samples": samples, "check": False}
    options |= REPORTS[report]
    before = server.metric("tokendraw_batch_rows_sum")
    with tokendraw.Client(server.address) as client, tokendraw.CpuSampler(library=LIBRARY) as local:
        result = client.sample(logits, **options)
        assert_same_result(result, local.sample(logits, **options))
    assert result.errors == {1: "nan_logits"}
    assert len(set(result.token_ids[0].tolist())) > 3
    wait_until(lambda: server.metric("tokendraw_batch_rows_sum") == before + 3 * -(-samples // 64))
