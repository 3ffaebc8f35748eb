"""Every backend and transport obeys the oracle, and gives the CPU backend's very tokens."""

import functools

import numpy as np
import pytest
from tokendraw.v1 import sampler_pb2 as pb

from tests.conformance import oracle, philox
from tests.conformance.cases import CASES, normal
from tests.conformance.transports import open_transport
from tests.e2e.fixtures import each_backend_with
from tests.e2e.wire import copy_of, request_of


@functools.cache
def request_named(name):
    request = CASES[name]()
    request.output.kept = request.output.kept_mask = True
    return request


def draws(response):
    return list(response.token_ids), [(error.row, error.reason) for error in response.errors]


def kept_masks(response):
    return [details.kept_mask for details in response.details]


def kept_sets(response):
    sets = (details.kept for details in response.details)
    return [(kept.count, kept.cutoff) if kept.count else None for kept in sets]


@each_backend_with(["unary", "stream", "split", "shared_memory", "in_process"])
@pytest.mark.parametrize("name", CASES)
def test_case(server, cpu, transport, name):
    request = copy_of(request_named(name))
    request.output.seed &= transport not in ("split", "in_process")
    expected = cpu.sample(request)
    with open_transport(transport, server) as sample:
        response = sample(request)
        # The CPU backend's unary response has a test of its own, so its equal needs no judging.
        if transport == "unary" or response != expected:
            oracle.check(request, response)
        assert draws(response) == draws(expected)
        assert kept_sets(response) == kept_sets(expected)

        # Asking for less takes faster paths, which must change nothing.
        request.output.ClearField("max_kept")
        request.output.kept = False
        assert kept_masks(sample(request)) == kept_masks(expected)
        request.output.kept_mask = False
        if request.output.HasField("logprobs"):
            scores = [details.logprobs for details in sample(request).details]
            assert scores == [details.logprobs for details in response.details]
        request.ClearField("output")
        bare = sample(request)
        assert draws(bare) == draws(expected)
        assert not bare.details


def test_the_split_transport_splits(server):
    before = server.metric("tokendraw_calls_total", code="OK")
    with open_transport("split", server) as sample:
        sample(request_named("filters-f32-1000-race"))
    assert server.metric("tokendraw_calls_total", code="OK") == before + 3


def test_values_are_float32_data(connection):
    rows = normal(3, 50)
    request = request_of(rows, {"seed": 4, "offset": 0}, num_samples=20)
    expected = connection.sample(request).token_ids
    request.logits.CopyFrom(pb.Logits(rows=3, vocab=50, values=rows.ravel()))
    assert connection.sample(request).token_ids == expected
    request.logits.CopyFrom(pb.Logits(values=rows[0]))
    assert connection.sample(request).token_ids == expected[:20]


@pytest.mark.parametrize("entries", [0, 1, 3])
def test_fresh_seeds_differ_and_can_be_replayed(connection, entries):
    rows = np.zeros((3, 5000))
    request = request_of(rows, *[{}] * entries, num_samples=8, output={"seed": True})
    first, second = connection.sample(request), connection.sample(request)
    both = np.reshape([*first.token_ids, *second.token_ids], (6, 8))
    assert len(np.unique(both, axis=0)) == 6
    replay = [{"seed": each.seed, "offset": 0, "stream": each.stream} for each in first.details]
    assert connection.sample(request_of(rows, *replay, num_samples=8)).token_ids == first.token_ids


def test_the_oracle_has_the_published_philox():
    """Two of Random123's known answers."""
    assert philox.random_words(0, 0, 0, 0) == 0xE169C58D_6627E8D5
    digits_of_pi = (0x299F31D0_A4093822, 0x85A308D3_243F6A88, 0x13198A2E, 0x03707344)
    assert philox.random_words(*digits_of_pi) == 0x94FDCCEB_D16CFE09


@pytest.mark.parametrize(
    "change",
    [
        {"offset": 99},
        {"top_p": 0.8},
        {"temperature": 1.5001},
        {"filter_order": pb.FILTER_ORDER_JOINT},
        {"presence_penalty": 0.401},
    ],
    ids=lambda change: next(iter(change)),
)
def test_the_oracle_rejects_the_answer_to_another_request(cpu, change):
    request = request_named("logprobs_with_everything-tempered-f32-cumulative")
    other = copy_of(request)
    other.params[5].MergeFrom(pb.Params(**change))
    with pytest.raises(AssertionError):
        oracle.check(request, cpu.sample(other))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("filters-f32-1000-race", {"draw": pb.DRAW_CUMULATIVE}),
        ("filters-f32-1000-race", {"offset": 99}),
        ("filters-f32-1000-cumulative", {"draw": pb.DRAW_RACE}),
        ("more_filters-f32-1000-race", {"typical_p": 0.45}),
        ("more_filters-f32-1000-race", {"min_keep": 300}),
        ("drafts-tree-one-race", {"frequency_penalty": 0.5}),
    ],
)
def test_the_oracle_judges_draws_filters_and_drafts(cpu, name, change):
    other = copy_of(request_named(name))
    for params in other.params:
        params.MergeFrom(pb.Params(**change))
    with pytest.raises(AssertionError):
        oracle.check(request_named(name), cpu.sample(other))


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("drafts-")])
def test_the_draft_cases_have_short_and_long_paths(cpu, name):
    request = request_named(name)
    roots = np.cumsum([0, *(1 + len(draft.token_ids) for draft in request.drafts[:-1])])
    lengths = np.add.reduceat(np.array(cpu.sample(request).token_ids) >= 0, roots)
    assert {1, 2, 3} <= set(lengths)


def test_the_oracle_judges_what_is_listed_and_the_kept_mask(cpu):
    request = request_named("kept_cap-25-race")
    lowest_ids, one_more_bit = cpu.sample(request), cpu.sample(request)
    whole = copy_of(request)
    whole.output.ClearField("max_kept")
    kept = cpu.sample(whole).details[0].kept
    lowest_ids.details[0].kept.token_ids[:] = kept.token_ids[:25]
    lowest_ids.details[0].kept.probs[:] = kept.probs[:25]
    greedy = one_more_bit.details[1]
    greedy.kept_mask = oracle.mask_of([*greedy.kept.token_ids, 4999], 5000)
    for response in (lowest_ids, one_more_bit):
        with pytest.raises(AssertionError):
            oracle.check(request, response)
