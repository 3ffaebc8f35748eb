"""Real GPT-2 logits, against transformers' processors and under xgrammar's masks."""

import collections
import re

import numpy as np
import pytest
from tokendraw.v1 import sampler_pb2 as pb

from tests.conformance.oracle import mask_of, rows_of
from tests.e2e.wire import request_of
from tests.support.gpt2_logits import MODEL, VOCAB, gpt2_logits

# transformers sums 50,257 probabilities in float32.
THEIR_ROUNDING = 1e-5
HISTORY = [262, 11, 257, 13, 262, 198]
SETTINGS = [
    {"top_k": 50},
    {"top_p": 0.9},
    {"temperature": 1.5, "top_p": 0.95},
    {"temperature": 0.7, "min_p": 0.05},
    {"temperature": 0.8, "top_k": 50, "top_p": 0.9},
    {"temperature": 1.25, "top_k": 1000, "top_p": 0.99, "min_p": 0.001},
    {"repetition_penalty": 1.05, "prompt_token_ids": HISTORY, "top_k": 40, "top_p": 0.8},
]


def scores_by_transformers(rows, setting):
    """Before top-p, and after everything."""
    import torch
    import transformers as hf

    def apply(scores, **processors):
        for name, processor in processors.items():
            if name in setting:
                scores = processor(setting[name])(torch.tensor([HISTORY] * len(rows)), scores)
        return scores

    before = apply(
        torch.from_numpy(rows),
        repetition_penalty=hf.RepetitionPenaltyLogitsProcessor,
        temperature=hf.TemperatureLogitsWarper,
        top_k=hf.TopKLogitsWarper,
    )
    after = apply(before, top_p=hf.TopPLogitsWarper, min_p=hf.MinPLogitsWarper)
    return before.double().numpy(), after.numpy()


def compare(ours, theirs, scores, top_p):
    if np.array_equal(ours, theirs):
        return "equal"
    if np.isin(theirs, ours).all() and scores[ours].min() == scores[theirs].min():
        return "a tie that transformers cuts"
    probs = np.exp(scores - scores.max())
    probs /= probs.sum()
    for value in np.unique(scores[np.setxor1d(ours, theirs)]):
        if value == scores[theirs].min() and np.isin(np.flatnonzero(scores == value), ours).all():
            continue
        assert abs(probs[scores > value].sum() - top_p) < THEIR_ROUNDING
    return "a mass within rounding of top_p"


@pytest.mark.parametrize("dtype", ["DTYPE_F32", "DTYPE_BF16"])
def test_kept_sets_agree_with_transformers(cpu, dtype):
    verdicts = collections.Counter()
    # GPT-2's logits lie near -100, where bfloat16 would leave hardly anything but ties.
    logits = gpt2_logits() - gpt2_logits().mean(axis=1, keepdims=True) * (dtype == "DTYPE_BF16")
    for setting in SETTINGS:
        request = request_of(logits, setting, dtype=pb.Dtype.Value(dtype), output={"kept": True})
        before, after = scores_by_transformers(rows_of(request.logits), setting)
        for details, scores, left in zip(cpu.sample(request).details, before, after, strict=True):
            ours, theirs = np.array(details.kept.token_ids), np.flatnonzero(left > -np.inf)
            verdicts[compare(ours, theirs, scores, setting.get("top_p", np.nan))] += 1
    print(f"\nkept sets of GPT-2 as {dtype} against transformers: {dict(verdicts)}")
    assert verdicts["equal"] >= 2 * len(logits)


@pytest.mark.parametrize("min_keep", [1, 30])
@pytest.mark.parametrize(
    "setting",
    [
        {"typical_p": 0.2},
        {"typical_p": 0.9, "temperature": 0.7},
        {"epsilon_cutoff": 0.003},
        {"eta_cutoff": 0.002, "temperature": 1.3},
        {"top_k": 5, "top_p": 0.5, "min_p": 0.2},
        {"top_k": 200, "top_p": 0.95, "typical_p": 0.9, "epsilon_cutoff": 1e-3, "eta_cutoff": 0.02},
    ],
    ids="-".join,
)
def test_the_chain_keeps_what_transformers_warpers_keep(connection, setting, min_keep):
    import torch
    import transformers as hf

    warpers = {
        "top_k": hf.TopKLogitsWarper,
        "top_p": hf.TopPLogitsWarper,
        "min_p": hf.MinPLogitsWarper,
        "typical_p": hf.TypicalLogitsWarper,
        "epsilon_cutoff": hf.EpsilonLogitsWarper,
        "eta_cutoff": hf.EtaLogitsWarper,
    }
    logits = gpt2_logits(8)
    # In float64, so that their rounding does not move a cutoff.
    scores = torch.from_numpy(logits).double() / setting.get("temperature", 1)
    for name, warper in warpers.items():
        if name in setting:
            scores = warper(setting[name], min_tokens_to_keep=min_keep)(None, scores)
    request = request_of(logits, {**setting, "min_keep": min_keep}, output={"kept": True})
    for details, left in zip(connection.sample(request).details, scores.numpy(), strict=True):
        assert details.kept.token_ids == np.flatnonzero(left > -np.inf).tolist()


def test_the_race_survives_rounding_that_changes_the_cumulative_draw(connection):
    logits = gpt2_logits() - gpt2_logits().mean(axis=1, keepdims=True)

    def agreement(draw):
        params = {"seed": 1, "offset": 0, "draw": draw}
        tokens = [
            connection.sample(request_of(logits, params, dtype=dtype, num_samples=20)).token_ids
            for dtype in (pb.DTYPE_F32, pb.DTYPE_BF16)
        ]
        return np.equal(*tokens).mean()

    assert agreement(pb.DRAW_RACE) > 0.97
    assert agreement(pb.DRAW_CUMULATIVE) < 0.9


def test_xgrammar_masks_constrain_the_draws(cpu):
    import torch
    import transformers
    import xgrammar

    pattern = r'\{"id": [1-9][0-9]{0,5}, "tags": \[("[a-z]{1,8}", ){0,2}"(yes|no)"\]\}'
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=VOCAB)
    grammar = xgrammar.GrammarCompiler(info).compile_regex(pattern)
    logits = gpt2_logits(16)
    matchers = [xgrammar.GrammarMatcher(grammar) for _ in logits]
    mask, drawn = xgrammar.allocate_token_bitmask(len(logits), VOCAB), [[] for _ in logits]

    for step in range(80):
        live = [row for row, matcher in enumerate(matchers) if not matcher.is_terminated()]
        if not live:
            break
        for place, row in enumerate(live):
            matchers[row].fill_next_token_bitmask(mask, place)
        words = {"data": mask[: len(live)].numpy().tobytes()}
        request = request_of(logits, {"seed": 1, "offset": step}, indices=live, mask=words)
        request.output.kept = request.output.kept_mask = True
        response = cpu.sample(request)

        masked = torch.from_numpy(logits[live])
        xgrammar.apply_token_bitmask_inplace(masked, mask[: len(live)])
        for place, row in enumerate(live):
            allowed = np.flatnonzero(masked[place].isfinite().numpy())
            assert response.details[place].kept.token_ids == allowed.tolist()
            assert response.details[place].kept_mask == mask_of(allowed, VOCAB)
            assert matchers[row].accept_token(response.token_ids[place])
            drawn[row].append(response.token_ids[place])

    texts = tokenizer.batch_decode(drawn, skip_special_tokens=True)
    assert all(re.fullmatch(pattern, text) for text in texts), texts
    assert len(set(texts)) == len(texts)
