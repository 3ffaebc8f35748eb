import os
import runpy
import shutil
import subprocess
import sys

import pytest

from tests.python.support import lease_socket
from tests.support.server import ROOT

PROJECT = ROOT / "client" / "python"
# The oldest supported releases that have wheels for this Python.
OLDEST = ["grpcio==1.59.0", "protobuf==3.20.3", "numpy==1.26.0"]
FIRST_USE = """
import asyncio, importlib.resources, sys, numpy, tokendraw
assert "torch" not in sys.modules and "site" in tokendraw.__file__
for name in ("py.typed", "v1/sampler_pb2.pyi"):
    assert importlib.resources.files("tokendraw").joinpath(name).is_file()
address, socket = sys.argv[1:]
logits = numpy.array([[0, 3, 1], [4, 0, 0]], "float16")
async def main():
    async with tokendraw.AsyncClient(address) as client:
        return await client.sample(logits, top_k=[1, 1], kept=True)
with tokendraw.Client(address, shared_socket=socket) as client, client.stream() as stream:
    print(*stream.sample(logits, logit_bias={2: 9}, top_k=1).token_ids)
print(*asyncio.run(main()).token_ids)
"""


def run(*command, **settings):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **settings).stdout


def pip(*arguments):
    run(sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments)


@pytest.fixture
def checkout(tmp_path):
    """A copy, since building leaves files behind."""
    litter = shutil.ignore_patterns("build", "*.egg-info", "__pycache__")
    shutil.copytree(PROJECT, tmp_path / "checkout/client/python", ignore=litter)
    return tmp_path / "checkout"


def first_use(site, server, *python_flags):
    command = [sys.executable, *python_flags, "-c", FIRST_USE, server.address, lease_socket(server)]
    return run(*command, cwd=site, env={**os.environ, "PYTHONPATH": str(site)})


def test_the_wheel_works_with_old_dependencies_and_no_pytorch(checkout, tmp_path, server):
    pip("wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, checkout / "client/python")
    (wheel,) = tmp_path.glob("tokendraw-*-py3-none-any.whl")
    pip("install", "--no-compile", "--only-binary=:all:", "-t", tmp_path / "site", wheel, *OLDEST)
    assert first_use(tmp_path / "site", server, "-S") == "2 2\n1 0\n"


def test_installs_from_a_git_url(checkout, tmp_path, server):
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
        run(*git, *step)
    url = f"git+{checkout.as_uri()}#subdirectory=client/python"
    pip("install", "--no-deps", "--no-build-isolation", "-t", tmp_path / "site", url)
    assert first_use(tmp_path / "site", server) == "2 2\n1 0\n"


def test_the_generated_modules_are_current():
    modules = runpy.run_path(str(PROJECT / "generate_protos.py"))["modules"]()
    assert set(modules) == set(PROJECT.glob("src/tokendraw/v1/*_pb2*.py"))
    stale = [path.name for path, text in modules.items() if path.read_text() != text]
    assert not stale, "run client/python/generate_protos.py"
