"""Compiles CUDA with nvcc, for the GPUs in --define=cuda_archs."""

load("@conda//:env.bzl", "PREFIX")
load("@rules_cc//cc:defs.bzl", "cc_library")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

def _cuda_object_impl(ctx):
    context = cc_common.merge_compilation_contexts(
        compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps],
    )
    archs = ctx.var["cuda_archs"].split(",")
    out = ctx.actions.declare_file(ctx.label.name + ".pic.o")
    args = ctx.actions.args()
    args.add("-ccbin", PREFIX + "/bin/x86_64-conda-linux-gnu-g++")
    args.add_all(["-std=c++20", "-O3", "-DNDEBUG", "--threads=2", "-I."])
    args.add_all(["--expt-relaxed-constexpr", "-Werror=all-warnings"])

    # A contracted multiply and add would round differently from the host's.
    args.add_all(["-fmad=false", "-Xcompiler=-fPIC,-ffp-contract=off"])
    args.add_all(["-gencode=arch=compute_{0},code=sm_{0}".format(arch) for arch in archs])

    # The oldest PTX runs on every GPU that has no code of its own here.
    args.add("-gencode=arch=compute_{0},code=compute_{0}".format(archs[0]))
    if len(archs) > 1:
        args.add("-gencode=arch=compute_{0},code=compute_{0}".format(archs[-1]))
        args.add_all(["-Xfatbin=-compress-all", "--compress-mode=size"])
    else:
        args.add("-lineinfo")
    args.add_all(context.system_includes, before_each = "-isystem")
    args.add_all(ctx.attr.defines, format_each = "-D%s")
    args.add_all(["-c", ctx.file.src, "-o", out])
    ctx.actions.run(
        executable = PREFIX + "/bin/nvcc",
        arguments = [args],
        inputs = depset([ctx.file.src] + ctx.files.hdrs, transitive = [context.headers]),
        outputs = [out],
        env = {"PATH": "/usr/bin:/bin"},
        mnemonic = "Nvcc",
    )
    return [DefaultInfo(files = depset([out]))]

_cuda_object = rule(
    implementation = _cuda_object_impl,
    attrs = {
        "defines": attr.string_list(),
        "deps": attr.label_list(providers = [CcInfo]),
        "hdrs": attr.label_list(allow_files = True),
        "src": attr.label(allow_single_file = [".cu"]),
    },
)

def cuda_library(name, src, hdrs = [], device_hdrs = [], device_defines = [], deps = [], **kwargs):
    """One .cu file, linked with the static CUDA runtime. Only `src` sees the `device_` arguments."""
    _cuda_object(name = name + "_obj", src = src, hdrs = hdrs + device_hdrs, defines = device_defines, deps = deps)
    cc_library(
        name = name,
        srcs = [name + "_obj"],
        hdrs = hdrs,
        deps = deps + ["@conda//:cudart"],
        linkstatic = True,
        **kwargs
    )
