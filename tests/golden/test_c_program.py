"""A C program that is built on the bundle gets the recorded tokens, and the API's defaults."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.golden.answers import recorded_answers
from tests.golden.cases import CASES
from tests.support.server import BUNDLE, ROOT

NAME = "top_k and top_p, float32, race"
INVALID_ARGUMENT = 3
COMPILER = [os.environ.get("CC", "cc"), "-std=c11", "-Wall", "-Werror", f"-I{BUNDLE}/include"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    program, bundle = tmp_path_factory.mktemp("c") / "sample", BUNDLE.resolve()
    linking = [f"-L{bundle}/lib", "-ltokendraw", f"-Wl,-rpath,{bundle}/lib", "-o", program]
    subprocess.run([*COMPILER, Path(__file__).with_name("sample.c"), *linking], check=True)
    logits = CASES[NAME].bits()

    def run_with(*seed_and_step):
        command = [program, *map(str, (*logits.shape, *seed_and_step))]
        return subprocess.run(command, input=logits.tobytes(), capture_output=True, timeout=60)

    return run_with


def tokens_of(done):
    assert done.returncode == 0, done.stderr
    return np.array(done.stdout.split(), int).reshape(-1, 3).tolist()


def test_the_default_draw_gives_the_races_tokens(run):
    assert tokens_of(run(7, 0)) == recorded_answers()[NAME]["tokens"] != tokens_of(run(7, 1))


def test_no_seed_is_a_fresh_seed(run):
    assert tokens_of(run()) != tokens_of(run())


def test_a_seed_needs_an_offset(run):
    done = run(7)
    assert done.returncode == INVALID_ARGUMENT and b"offset" in done.stderr


def test_the_manuals_examples_compile():
    """Each block may use the four arguments, and what the blocks before it declare."""
    blocks = re.findall(r"^```c\n(.*?)^```", (ROOT / "docs/cpp.md").read_text(), re.S | re.M)
    assert blocks
    source = "#include <stdio.h>\n#include <tokendraw.h>\n"
    source += "void decode(const void* logits, int32_t* tokens, int64_t step, void* stream)"
    source += "".join(f"{{\n{block}" for block in blocks) + "}" * len(blocks)
    command = [*COMPILER, "-Wno-unused", "-fsyntax-only", "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)
