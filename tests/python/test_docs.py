"""Runs each page's fenced python blocks in order, against a real server.

A page may assume `logits` (four rows of float32) and `step`. Blocks that mention CUDA need a GPU,
where they run after the page's first block and nothing else.
"""

import re
import textwrap

import pytest

from tests.python.support import LIBRARY, SHARED_FLAG, lease_socket, random_logits
from tests.python.test_tls import issue
from tests.support.server import ROOT, Server


def blocks_of(page):
    fenced = re.findall(r"^ *```python\n(.*?)^ *```$", page.read_text(), re.DOTALL | re.MULTILINE)
    return [textwrap.dedent(block) for block in fenced]


def needs_gpu(block):
    return "cuda" in block.lower()


PAGES = {
    str(page.relative_to(ROOT)): blocks
    for page in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
    if (blocks := blocks_of(page))
}


def run(page, blocks, server):
    names = {"logits": random_logits(4, 1000), "step": 0}
    for block in blocks:
        source = re.sub(r"(localhost|127\.0\.0\.1):50051", server.address, block)
        source = re.sub(r"/[\w/]+\.sock\b", str(lease_socket(server)), source)
        exec(compile(source, page, "exec"), names)


@pytest.mark.parametrize("page", PAGES)
def test_examples(page, own_server, tmp_path, monkeypatch):
    issue(tmp_path, "client", issue(tmp_path, "ca"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOKENDRAW_LIBRARY", str(LIBRARY))
    blocks = [block for block in PAGES[page] if not needs_gpu(block)]
    run(page, blocks, own_server)
    if any(".sample(" in block for block in blocks):
        assert own_server.metric("tokendraw_calls_total", code="OK") > 0


@pytest.mark.gpu
@pytest.mark.parametrize("page", [page for page in PAGES if any(map(needs_gpu, PAGES[page]))])
def test_gpu_examples(page, monkeypatch):
    monkeypatch.setenv("TOKENDRAW_LIBRARY", str(LIBRARY))
    first, *rest = PAGES[page]
    with Server(SHARED_FLAG, backend="cuda") as server:
        run(page, [first, *filter(needs_gpu, rest)], server)
