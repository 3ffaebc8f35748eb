"""Kept sets against those of llama.cpp's own samplers, on real GPT-2 logits."""

import ctypes
import subprocess

import numpy as np
import pytest
from tokendraw.v1 import sampler_pb2 as pb

from tests.e2e.wire import request_of
from tests.support.gpt2_logits import gpt2_logits
from tests.support.server import ROOT

FIND_LLAMA = ". bazel/environment.sh && conda_prefix tests/bench/peers/llama.yml"
TOKEN_DATA = np.dtype([("id", "i4"), ("logit", "f4"), ("p", "f4")])


class Candidates(ctypes.Structure):
    """llama_token_data_array."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("selected", ctypes.c_int64),
        ("sorted", ctypes.c_bool),
    )


@pytest.fixture(scope="module")
def llama():
    prefix = subprocess.check_output(["bash", "-c", FIND_LLAMA], cwd=ROOT, text=True).strip()
    return ctypes.CDLL(f"{prefix}/lib/libllama.so")


def samplers_for(setting):
    """In the order of llama.cpp's default chain."""
    real, least = ctypes.c_float, ctypes.c_size_t(setting["min_keep"])
    arguments = {
        "top_n_sigma": lambda n: ("top_n_sigma", real(n)),
        "top_k": lambda k: ("top_k", k),
        "typical_p": lambda p: ("typical", real(p), least),
        "top_p": lambda p: ("top_p", real(p), least),
        "min_p": lambda p: ("min_p", real(p), least),
        "xtc_threshold": lambda threshold: ("xtc", real(1), real(threshold), least, 0),
    }
    return [make(setting[name]) for name, make in arguments.items() if name in setting]


def kept_by(llama, row, setting):
    tokens = np.zeros(len(row), TOKEN_DATA)
    tokens["id"], tokens["logit"] = np.arange(len(row)), row
    candidates = Candidates(tokens.ctypes.data, len(row), -1, False)
    for name, *arguments in samplers_for(setting):
        create = getattr(llama, f"llama_sampler_init_{name}")
        create.restype = ctypes.c_void_p
        sampler = ctypes.c_void_p(create(*arguments))
        llama.llama_sampler_apply(sampler, ctypes.byref(candidates))
        llama.llama_sampler_free(sampler)
    left = tokens[(candidates.data - tokens.ctypes.data) // tokens.itemsize :][: candidates.size]
    return np.sort(left["id"][left["logit"] > -np.inf]).tolist()


@pytest.mark.parametrize("min_keep", [1, 8])
@pytest.mark.parametrize(
    "setting",
    [
        {"top_n_sigma": 1.5},
        {"typical_p": 0.3},
        {"xtc_threshold": 0.05},
        {"top_k": 10, "xtc_threshold": 0.08},
        {"top_k": 40, "typical_p": 0.9, "top_p": 0.95, "min_p": 0.05, "xtc_threshold": 0.1},
    ],
    ids="-".join,
)
def test_kept_sets_agree_with_llama_cpp(cpu, llama, setting, min_keep):
    # Their sums are in float32, which fewer and centred logits keep from moving a cutoff.
    logits = gpt2_logits(16)[:, :4000]
    logits = logits - logits.mean(axis=1, keepdims=True)
    # Their top-n-sigma has no min_keep.
    setting = {**setting, "min_keep": 1 if "top_n_sigma" in setting else min_keep}
    params = {**setting, "xtc_probability": 1, "filter_order": pb.FILTER_ORDER_TEMPERATURE_LAST}
    response = cpu.sample(request_of(logits, params, output={"kept": True}))
    for row, details in zip(logits, response.details, strict=True):
        assert details.kept.token_ids == kept_by(llama, row, setting)
