"""Fills out/peers with the parts of the peers' wheels that the benchmark imports.

Needs the network, ninja and a CUDA 13 toolkit (CUDA_HOME), but no GPU. The folder is small enough
to copy to the GPU machine, which must run the same version of Python.
"""

import os
import shutil
import subprocess
import sys
import zipfile
from fnmatch import fnmatchcase
from pathlib import Path

from tests.bench.peers.cells import PEERS_FOLDER, ROOT
from tests.support.gpt2_logits import gpt2_logits

BUILD_FOLDER = ROOT / "out" / "peers-build"


def _under(folder, names):
    return [f"{folder}/{name}" for name in names.split()]


# Most packages' own __init__.py is left out: it would import the whole engine.
VLLM_FILES = [
    *_under("vllm/v1/worker/gpu/sample", "greedy_argmax.py gumbel.py min_p.py watermark.py"),
    *_under("vllm/model_executor/warmup", "jit_warmup.py jit_warmup_triton_helper.py"),
    *_under("vllm/v1/worker/gpu/spec_decode", "draft_logits.py fly.py rejection_sampler_utils.py"),
    *_under("vllm/v1/watermarking/prfs", "base.py philox.py"),
    "vllm/v1/sample/ops/topk_topp_triton.py",
    "vllm/utils/math_utils.py",
]
RUN_FILES = [
    *_under("flashinfer", "sampling.py topk.py cake_sampling.py _top_p_renorm_specialized.py"),
    *_under("flashinfer", "utils.py api_logging.py compilation_context.py fi_trace.py version.py"),
    *_under("flashinfer", "_build_meta.py top_p_renorm_probs_specialized_workloads.json"),
    *_under("flashinfer/jit", "core.py cpp_ext.py env.py utils.py spdlog*.py sampling.py topk.py"),
    *_under("flashinfer/jit", "cake_sampling.py cake_blackwell_softmax.py _cuda_architecture.py"),
    "flashinfer/jit/top_p_renorm_specialized.py",
    *_under("flashinfer/trace", "__init__.py solution.py template.py"),
    *_under("flashinfer/trace/templates", "sampling.py _init_helpers.py"),
    "flashinfer/data/csrc/cake_sampling/generated/manifest.json",
    *_under("tvm_ffi", "*.py *.so"),
    "apache_tvm_ffi-*.dist-info/*",
    "pynvml.py",
    *_under("freetoken/kernel/triton", "sampling.py autotune_cache.py"),
    *_under("tokenspeed_kernel/ops/sampling/triton", "gumbel.py min_p.py topp.py topk_topp.py"),
    *VLLM_FILES,
]
BUILD_FILES = [
    *RUN_FILES,
    "tvm_ffi/*",
    *_under("flashinfer/data", "include/* cccl/* cutlass/* spdlog/*"),
    *_under("flashinfer/data/csrc", "cake_sampling/* *.h *.inc *sampling*.cu *topk*.cu renorm.cu"),
]


def prepare():
    wheels = download()
    shutil.rmtree(PEERS_FOLDER, ignore_errors=True)
    unpack(wheels, RUN_FILES, PEERS_FOLDER)
    unpack(wheels, BUILD_FILES, BUILD_FOLDER / "wheels")
    gpt2_logits()
    _compile_flashinfer()
    print(f"Ready. The benchmark reads {PEERS_FOLDER} and {ROOT / 'out' / 'data'}.")


def download(only=""):
    """The pinned wheels whose names begin with `only`."""
    lines = Path(__file__).with_name("wheels.txt").read_text().splitlines()
    pins = [line for line in lines if line.startswith(only) and not line.startswith("#")]
    folder = BUILD_FOLDER / "downloads"
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    subprocess.run([*pip, "--dest", folder, *pins], check=True)
    prefixes = [pin.replace("-", "_").replace("==", "-") for pin in pins]
    return [next(folder.glob(f"{prefix}-*.whl")) for prefix in prefixes]


def unpack(wheels, patterns, folder):
    unmatched = set(patterns)
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            for name in archive.namelist():
                if matches := {pattern for pattern in patterns if fnmatchcase(name, pattern)}:
                    unmatched -= matches
                    archive.extract(name, folder)
    if unmatched:
        raise SystemExit(f"no wheel holds {', '.join(sorted(unmatched))}")
    # Without these, an installed copy of a peer would win over the pinned one.
    for package in ("flashinfer", "freetoken", "tokenspeed_kernel", "vllm"):
        if (folder / package).exists():
            (folder / package / "__init__.py").touch()


def _compile_flashinfer():
    environment = {"CUDA_HOME": "/usr/local/cuda", **os.environ}
    environment |= {
        "FLASHINFER_CUDA_ARCH_LIST": "9.0a",
        "FLASHINFER_WORKSPACE_BASE": str(BUILD_FOLDER),
        "PYTHONPATH": str(BUILD_FOLDER / "wheels"),
    }
    # The project's own compiler has a sysroot in which the toolkit's libraries do not link.
    for name in ("CC", "CXX"):
        environment.pop(name, None)
    command = [sys.executable, "-m", "tests.bench.peers.flashinfer_build"]
    subprocess.run(command, cwd=ROOT, env=environment, check=True)
