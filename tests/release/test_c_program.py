"""A binary built on the release's header gets the released answers from today's library."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.release import c_calls
from tests.release.c_calls import Style, ask_c_program
from tests.release.c_compiler import compile_c
from tests.release.cases import CASES, Case
from tests.release.golden import LIBRARY, assert_same

DEVICES = {"cpu": -1, "cuda": 0}
DEVICE_ARRAYS = c_calls.DEVICE_PARAMS | c_calls.DEVICE_INDICES
INVALID_ARGUMENT = 3


@pytest.fixture(scope="session")
def program(release, tmp_path_factory):
    """Linked with a stand-in that has no SONAME, like the released library, but run on today's."""
    folder, include = tmp_path_factory.mktemp("c_user"), release / "kernels/capi"
    functions = set(re.findall(r"\b(tokendraw_\w+)\(", (include / "tokendraw.h").read_text()))
    stand_in = "".join(f"void {name}(void) {{}}\n" for name in functions)
    compile_c(stand_in, folder / "libtokendraw.so", "-shared", "-fPIC")
    source = Path(__file__).with_name("c_user.c").read_text()
    linking = [f"-L{folder}", "-ltokendraw", "-ldl", f"-Wl,-z,now,-rpath,{LIBRARY.parent}"]
    return compile_c(source, folder / "c_user", "-Wall", "-Werror", f"-I{include}", *linking)


@pytest.fixture
def ask(program, backend):
    return lambda cases, style: ask_c_program(program, DEVICES[backend], cases, style)


def check(ask, expected, style):
    assert expected
    assert_same(ask({name: CASES[name] for name in expected}, style), expected)


def test_it_loads_todays_library_by_the_released_name(program):
    assert f"libtokendraw.so => {LIBRARY} " in subprocess.check_output(["ldd", program], text=True)


@pytest.mark.parametrize(
    "style",
    [
        Style(),
        Style(row_padding=3, flags=c_calls.INT64_INDICES),
        Style(brings_workspace=True),
        Style(flags=c_calls.STREAM_WORKSPACE),
    ],
    ids=["plain", "strided", "own workspace", "stream workspace"],
)
def test_sample(ask, recorded, style):
    check(ask, recorded, style)


def test_parameters_and_indices_on_the_device(ask, recorded):
    accepted = {name: answer for name, answer in recorded.items() if "refused" not in answer}
    check(ask, accepted, Style(flags=DEVICE_ARRAYS))


def test_argmax(ask, recorded):
    greedy = [name for name in recorded if CASES[name].options.get("temperature") == 0]
    check(ask, {name: recorded[name] for name in greedy}, Style(argmax=True))


def test_a_bad_value_on_the_device_fails_its_own_output(ask):
    good = Case(indices=[0, 1, 2], top_p=[1, 1, 1], seed=[1, 2, 3])
    bad = Case(indices=[4, 1, 2], top_p=[1, 1, 1.5], seed=[1, 2, 3])
    answers = ask({"good": good, "bad": bad}, Style(flags=DEVICE_ARRAYS))
    assert answers["bad"] == {
        "tokens": [[-1] * 3, answers["good"]["tokens"][1], [-1] * 3],
        "errors": [[0, "invalid_index"], [2, "invalid_params"]],
    }


@pytest.mark.parametrize(
    "style",
    [Style(missing_struct_bytes=8), Style(flags=1 << 31)],
    ids=["short struct", "unknown flag"],
)
def test_a_malformed_batch_is_refused(ask, style):
    assert ask({"any": Case()}, style) == {"any": {"refused": INVALID_ARGUMENT}}
