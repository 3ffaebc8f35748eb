"""Each sampling flag reaches the server as the parameter of its name."""

import json

import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict

from tests.e2e.wire import Connection, request_of

ROW = np.linspace(3, -3, 25).tolist()
XTC = {"xtc_threshold": 0.15, "xtc_probability": 1}


@pytest.mark.parametrize(
    ("params", "without"),
    [
        ({"top_n_sigma": 1}, {}),
        ({"typical_p": 0.5}, {}),
        ({"epsilon_cutoff": 0.05}, {}),
        ({"eta_cutoff": 0.05}, {}),
        (XTC, {"xtc_threshold": 0.15}),
        ({"min_p": 0.9, "min_keep": 4}, {"min_p": 0.9}),
        ({"draw": "cumulative"}, {}),
    ],
    ids=lambda params: "+".join(params),
)
def test_a_flag_gives_the_servers_answer(cli, params, without):
    def answer(given):
        given = given | ({"draw": "DRAW_CUMULATIVE"} if "draw" in given else {})
        given |= {"seed": 7, "offset": 0}
        request = request_of(ROW, given, num_samples=16, output={"kept": True})
        return essence(MessageToDict(connection.sample(request)))

    def essence(reply):
        return reply["tokenIds"], reply["details"][0]["kept"]["tokenIds"]

    flags = [f"--{name}={value}" for name, value in params.items()]
    done = cli("sample", "--json", "--explain", "--seed=7", "--num_samples=16", *flags, *ROW)
    with Connection(cli.address) as connection:
        assert essence(json.loads(done.stdout)) == answer(params) != answer(without)


@pytest.mark.parametrize("flag", ["--draw=gumbel", "--typical_p=2", "--xtc_probability=-1"])
def test_a_bad_value_is_named(cli, flag):
    assert flag[2:].split("=")[0] in cli.refuses(flag, 1, 2)


def test_explain_shows_a_ceiling_only_when_the_greatest_are_dropped(cli):
    flags = [f"--{name}={value}" for name, value in XTC.items()]
    lines = cli("sample", "--explain", *flags, 3, 2.5, 2, -1).stdout.splitlines()
    assert lines[1] == "  ------- ceiling 2: 2 above it dropped"
    assert lines[-1] == "  ------- cutoff -1: 2 of 4 tokens kept"
    assert "ceiling" not in cli("sample", "--explain", "--top_k=2", 3, 2.5, 2, -1).stdout
