"""Runs clang-tidy as an aspect, so that Bazel's cache skips the files that did not change."""

load("@conda//:env.bzl", "PREFIX")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

def _tidy_impl(target, ctx):
    if CcInfo not in target:
        return []
    context = target[CcInfo].compilation_context
    sources = [f for f in getattr(ctx.rule.files, "srcs", []) if f.is_source and f.extension == "cc"]
    stamps = []
    for source in sources:
        stamp = ctx.actions.declare_file("{}.{}.tidy".format(target.label.name, source.basename))
        args = ctx.actions.args()
        args.add_all([stamp, PREFIX + "/bin/clang-tidy", "--quiet", "--config-file", ctx.file._config])
        args.add_all([source, "--", "-std=c++20", "-DNDEBUG", "-I.", "--target=x86_64-conda-linux-gnu"])
        args.add_all(["--gcc-toolchain=" + PREFIX, "--sysroot=" + PREFIX + "/x86_64-conda-linux-gnu/sysroot"])
        args.add_all(context.system_includes, before_each = "-isystem")
        args.add_all(context.defines, format_each = "-D%s")
        ctx.actions.run_shell(
            command = 'log=$("${@:2}" 2>&1) && touch "$1" || { echo "$log"; exit 1; }',
            arguments = [args],
            inputs = depset([source, ctx.file._config], transitive = [context.headers]),
            outputs = [stamp],
            mnemonic = "ClangTidy",
        )
        stamps.append(stamp)
    return [OutputGroupInfo(tidy = depset(stamps))]

tidy = aspect(
    implementation = _tidy_impl,
    attrs = {"_config": attr.label(default = "//:.clang-tidy", allow_single_file = True)},
)
