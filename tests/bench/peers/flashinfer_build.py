"""Compiles FlashInfer's modules for an H100 without one. Run by `prepare`."""

import re
import subprocess
from unittest import mock

from flashinfer import cake_sampling
from flashinfer.jit import cake_sampling as cake_jit
from flashinfer.jit import env
from flashinfer.jit.sampling import gen_sampling_module
from flashinfer.jit.topk import gen_topk_module

from tests.bench.peers.cells import BATCHES, MODES, PEERS_FOLDER, SOURCES

H100 = {"_device_capability": (9, 0), "_sm_count": 132, "_smem_optin": 232448}
# The launch flag that selects each property of a kernel in cake_sampling's manifest.
FLAG_BITS = {
    "fused_block_tail": 3,
    "coarse_sample": 4,
    "spec_sample": 6,
    "slab_tail": 7,
    "coarse_push": 8,
    "leader_push": 9,
    "local_select": 10,
    "int_tail": 11,
    "no_tail": 12,
    "compact_list": 13,
    "lean": 14,
    "l2_prefetch": 16,
}


def h100_plans():
    answers = {name: mock.Mock(return_value=value) for name, value in H100.items()}
    with mock.patch.multiple(cake_sampling, **answers):
        return [
            cake_sampling._launch_plan(0, batch, source.vocab, MODES["top_k"].top_k)
            for source in SOURCES
            for batch in BATCHES
        ]


def selects_first_stage(plan, kernel):
    wanted = {name: bool(plan.launch_flags >> bit & 1) for name, bit in FLAG_BITS.items()}
    wanted |= {"cluster": plan.cluster, "ept": plan.ept, "stream": plan.stream}
    return all(kernel.get(name, False) == value for name, value in wanted.items())


def selects_second_stage(plan, kernel):
    wanted = (plan.threads, plan.items, plan.stage23_flags)
    return (kernel["threads"], kernel["items"], kernel["variant_flags"]) == wanted


def gen_pruned_cake_module():
    """Of its 55 MB of source, keeps the kernels that its own dispatch picks for our cells."""
    plans = h100_plans()
    manifest = dict(cake_jit.load_manifest())
    for stage, selects in (("stage1", selects_first_stage), ("stage23", selects_second_stage)):
        manifest[stage] = [k for k in manifest[stage] if any(selects(plan, k) for plan in plans)]
    symbols = [kernel["symbol"] for kernel in manifest["stage1"] + manifest["stage23"]]

    def keep_if_used(block):
        return block[0] if any(f"{symbol}(" in block[0] for symbol in symbols) else ""

    whole, pruned = cake_jit._get_csrc_dir(), env.FLASHINFER_GEN_SRC_DIR / "cake_sampling"
    for source in whole.rglob("*.cu*"):
        text = re.sub(
            r'(?ms)^extern "C" \{$.*?^\} // extern "C"$', keep_if_used, source.read_text()
        )
        target = pruned / source.relative_to(whole)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)
    with mock.patch.multiple(
        cake_jit, load_manifest=lambda: manifest, _get_csrc_dir=lambda: pruned
    ):
        return cake_jit.gen_cake_sampling_module()


def main():
    for name, generate in (
        ("sampling", gen_sampling_module),
        ("cake_sampling", gen_pruned_cake_module),
        ("topk", gen_topk_module),
    ):
        spec = generate()
        if not spec.jit_library_path.exists():
            spec.build()
        target = PEERS_FOLDER / "flashinfer" / "data" / "aot" / name / f"{name}.so"
        target.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["strip", "-o", target, spec.jit_library_path], check=True)


if __name__ == "__main__":
    main()
