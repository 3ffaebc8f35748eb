"""Exposes the active conda environment as a Bazel repository."""

def _conda_repository_impl(ctx):
    prefix = ctx.getenv("CONDA_PREFIX")
    if not prefix or not ctx.path(prefix + "/include/grpcpp").exists:
        fail("No build environment is active: run Bazel as `./dev bazel`.")
    ctx.watch(ctx.attr.lock_file)
    ctx.symlink(prefix + "/include", "include")
    ctx.symlink(prefix + "/targets/x86_64-linux/include", "cuda/include")
    ctx.symlink(prefix + "/targets/x86_64-linux/lib/libcudart_static.a", "cuda/libcudart_static.a")
    ctx.symlink(prefix + "/include/python3.12", "python")
    ctx.symlink(prefix + "/lib/python3.12/site-packages/nanobind", "nanobind")
    for tool in ["protoc", "grpc_cpp_plugin"]:
        ctx.symlink(prefix + "/bin/" + tool, "bin/" + tool)
    absl = sorted([
        "-l" + f.basename[len("lib"):-len(".so")]
        for f in ctx.path(prefix + "/lib").readdir()
        if f.basename.startswith("libabsl_") and f.basename.endswith(".so")
    ])
    ctx.file("env.bzl", "PREFIX = %r\nABSL_LIBS = %r\n" % (prefix, absl))
    ctx.symlink(ctx.attr.build_file, "BUILD.bazel")

conda_repository = repository_rule(
    implementation = _conda_repository_impl,
    attrs = {"build_file": attr.label(), "lock_file": attr.label()},
)
