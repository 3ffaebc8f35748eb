"""The released Python client and today's both get the released answers from today's build."""

import ast

import pytest
import tokendraw

from tests.release import python_user
from tests.release.golden import LIBRARY, ask_released_client, assert_same

WAYS = [
    "inline",
    "stream",
    "split",
    "shared memory",
    "shared memory stream",
    "asyncio",
    "asyncio stream",
    "asyncio shared memory",
]


@pytest.fixture(scope="module")
def released_client(release, server, recorded):
    return ask_released_client(release, server, WAYS, recorded)


@pytest.mark.parametrize("way", WAYS)
def test_the_released_client(released_client, recorded, way):
    assert_same(released_client[way], recorded)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize("way", ["gpu in process", "shared gpu memory"])
def test_the_released_client_with_cuda_tensors(release, server, recorded, way):
    assert_same(ask_released_client(release, server, [way], recorded)[way], recorded)


def test_todays_client(server, recorded):
    with tokendraw.Client(server.address) as client:
        assert_same(python_user.answers(client.sample, recorded), recorded)


def test_todays_samplers_in_process(backend, recorded, monkeypatch):
    monkeypatch.setenv("TOKENDRAW_LIBRARY", str(LIBRARY))
    with tokendraw.CpuSampler() if backend == "cpu" else tokendraw.CudaSampler() as sampler:
        assert_same(python_user.answers(sampler.sample, recorded, backend), recorded)


def test_every_public_name_remains(release):
    module = ast.parse((release / "client/python/src/tokendraw/__init__.py").read_text())
    (names,) = (
        ast.literal_eval(node.value)
        for node in module.body
        if isinstance(node, ast.Assign) and node.targets[0].id == "__all__"
    )
    assert set(names) <= set(tokendraw.__all__)
