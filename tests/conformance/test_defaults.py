"""What a caller gets by leaving things out, and the slips that are refused instead of drawn."""

import numpy as np
import pytest
import tokendraw
from grpc import StatusCode
from tokendraw.v1 import sampler_pb2 as pb

from tests.conformance.cases import NAN, normal
from tests.conformance.transports import in_process, open_transport
from tests.e2e.fixtures import each_backend_with
from tests.e2e.wire import fails, request_of
from tests.python.support import on_host

WIRES = ["unary", "stream", "shared_memory", "local_step"]
EVERY_WAY = [*WIRES, "split", "in_process"]
ROWS = normal(3, 70)
SEEDED = {"seed": 7, "offset": 0}
PENALTIES = ("repetition_penalty", "frequency_penalty", "presence_penalty")


@pytest.fixture
def sample(server, transport):
    with open_transport(transport, server) as opened:
        yield opened


def refused(transport, phrase):
    if transport in ("split", "in_process"):
        return pytest.raises(tokendraw.InvalidArgumentError, match=phrase)
    return fails(StatusCode.INVALID_ARGUMENT, phrase)


@each_backend_with(EVERY_WAY)
def test_the_default_draw_is_the_race(sample):
    def tokens(**draw):
        return sample(request_of(ROWS, SEEDED | draw, num_samples=20)).token_ids

    assert tokens() == tokens(draw=pb.DRAW_RACE) != tokens(draw=pb.DRAW_CUMULATIVE)


@each_backend_with(EVERY_WAY)
def test_a_seed_needs_an_offset(sample, transport):
    for seed_alone in ({"seed": 7}, {"seed": 0}, {"seed": 7, "temperature": 1e-9, "top_k": 1}):
        for params in ([seed_alone], [SEEDED, seed_alone, SEEDED]):
            with refused(transport, "offset"):
                sample(request_of(ROWS, *params))


@each_backend_with(EVERY_WAY)
def test_a_greedy_output_needs_no_offset(sample):
    greedy, best = {"seed": 7, "temperature": 0}, ROWS.argmax(axis=1).tolist()
    assert sample(request_of(ROWS, greedy)).token_ids == best
    drawn = sample(request_of(ROWS, SEEDED, SEEDED, SEEDED)).token_ids
    mixed = sample(request_of(ROWS, greedy, SEEDED, greedy)).token_ids
    assert mixed == [best[0], drawn[1], best[2]]


@each_backend_with(EVERY_WAY)
def test_no_seed_is_a_fresh_seed(sample):
    for params in ({}, {"offset": 5}):
        request = request_of(np.zeros((3, 5000)), params, num_samples=8)
        tokens = np.reshape([sample(request).token_ids for _ in range(3)], (9, 8))
        assert len(np.unique(tokens, axis=0)) == 9


@pytest.mark.parametrize("penalty", PENALTIES)
def test_in_python_a_penalty_needs_a_history(server, penalty):
    with tokendraw.Client(server.address) as client, in_process(server) as (local, convert):
        for sampler, rows in ((client, ROWS), (local, convert(ROWS))):
            with pytest.raises(tokendraw.InvalidArgumentError, match=penalty):
                sampler.sample(rows, **{penalty: 1.5})
            off = {penalty: 1 if penalty == "repetition_penalty" else 0}
            for options in (off, {penalty: 1.5, "output_token_ids": []}):
                tokens = sampler.sample(rows, temperature=0, **options).token_ids
                assert on_host(tokens).tolist() == ROWS.argmax(axis=1).tolist()


@each_backend_with(EVERY_WAY)
def test_a_mask_may_have_twice_the_words_that_it_needs(sample, transport):
    def masked(words):
        mask = {"data": np.array([0b100] + [0] * (words - 1), "<u4").tobytes(), "rows": 1}
        return request_of(ROWS, SEEDED, mask=mask)

    assert sample(masked(6)).token_ids == [2, 2, 2]
    # The second is the size of an array with a 0 or a 1 for each token.
    for words in (7, 70):
        with refused(transport, "mask"):
            sample(masked(words))


@each_backend_with(EVERY_WAY)
def test_max_kept_lists_the_likeliest_by_ascending_id(sample):
    row = np.array([0, 2, 1, 2, 3, 2, -1])
    for cap, listed in [(0, []), (1, [4]), (3, [1, 3, 4]), (5, [1, 2, 3, 4, 5]), (7, range(6))]:
        request = request_of(row, {"top_k": 6}, output={"kept": True, "max_kept": cap})
        kept = sample(request).details[0].kept
        assert (kept.count, kept.cutoff, kept.token_ids) == (6, 0, list(listed))
        assert kept.probs == pytest.approx(np.exp(row[list(listed)]) / np.exp(row[:6]).sum())


@each_backend_with(EVERY_WAY)
def test_the_kept_mask_as_a_mask_replays_the_draw(sample):
    filtered = {**SEEDED, "top_k": 9, "top_p": 0.9}
    first = sample(request_of(ROWS, filtered, num_samples=30, output={"kept_mask": True}))
    mask = {"data": b"".join(details.kept_mask for details in first.details)}
    assert len(mask["data"]) == 3 * 3 * 4
    assert sample(request_of(ROWS, SEEDED, num_samples=30, mask=mask)).token_ids == first.token_ids
    assert sample(request_of(ROWS, SEEDED, num_samples=30)).token_ids != first.token_ids


@each_backend_with(EVERY_WAY)
def test_a_failed_output_has_no_kept_mask(sample):
    response = sample(request_of([[0, NAN], [0, 1]], {"top_k": 1}, output={"kept_mask": True}))
    assert [details.kept_mask for details in response.details] == [b"", b"\2\0\0\0"]
