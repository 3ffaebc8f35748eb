"""Every backend gives the recorded answers, through the server and in process."""

import copy
import math

import numpy as np
import pytest
import tokendraw
import torch

from tests.golden.answers import ask, differences, recorded_answers
from tests.golden.cases import CASES, ScoreCase
from tests.support.server import BUNDLE, Server

RECORDED = recorded_answers()


@pytest.fixture(scope="module")
def server(backend):
    with Server("--shared_socket={folder}/lease.sock", backend=backend) as running:
        yield running


@pytest.fixture
def in_process(backend):
    kind = tokendraw.CpuSampler if backend == "cpu" else tokendraw.CudaSampler
    with kind(library=BUNDLE / "lib/libtokendraw.so") as sampler:
        yield sampler


def assert_gives_the_answers(sampler, cases=CASES, **where):
    changed = {
        name: found
        for name, case in cases.items()
        if (found := differences(case, ask(sampler, case, **where), RECORDED[name]))
    }
    assert not changed, f"{list(changed)} changed; the first: {next(iter(changed.values()))}"


def test_every_answer_has_its_case():
    assert set(RECORDED) == set(CASES)


@pytest.mark.parametrize("connections", [1, 3])
def test_inline(server, connections):
    with tokendraw.Client(server.address, connections=connections) as client:
        assert_gives_the_answers(client)


def test_in_a_stream(server):
    draws = {name: case for name, case in CASES.items() if not isinstance(case, ScoreCase)}
    with tokendraw.Client(server.address) as client, client.stream() as stream:
        assert_gives_the_answers(stream, draws)


def test_through_shared_memory(server):
    with tokendraw.Client(server.address, shared_socket=server.folder / "lease.sock") as client:
        assert_gives_the_answers(client)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_through_cuda_ipc(server):
    socket = server.folder / "lease.sock"
    with tokendraw.Client(server.address, shared_socket=socket, cuda_ipc=True) as client:
        assert_gives_the_answers(client, device="cuda")


def test_in_process(in_process, backend):
    assert_gives_the_answers(in_process, device=backend)


def test_in_process_with_arrays_of_options_on_the_device(in_process, backend):
    def place(option):
        if isinstance(option, tuple):
            return tuple(map(place, option))
        return torch.tensor(option, device=backend) if isinstance(option, np.ndarray) else option

    assert_gives_the_answers(in_process, device=backend, place=place)


@pytest.mark.parametrize(
    ("kind", "field", "change", "noticed"),
    [
        ("raw", "tokens", 1, True),
        ("raw", "ranks", 1, True),
        ("raw", "top_token_ids", 1, True),
        ("raw", "sampled", 2e-6, False),
        ("raw", "sampled", 2e-4, True),
        ("raw", "sampled", math.nan, True),
        ("drawn", "sampled", 2e-6, True),
    ],
)
def test_the_comparison_allows_only_rounding(kind, field, change, noticed):
    name = f"logprobs {kind}, race"
    answer = copy.deepcopy(RECORDED[name])
    answer[field][0][0] += change
    assert bool(differences(CASES[name], answer, RECORDED[name])) == noticed
