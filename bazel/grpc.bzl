"""Protocol Buffers and gRPC code generation."""

load("@rules_cc//cc:defs.bzl", "cc_library")

def grpc_cc_library(name, srcs, root, **kwargs):
    """Compiles messages and stubs.

    Args:
      name: the library's name.
      srcs: .proto files in this package.
      root: the folder that their imports, and the generated includes, are relative to.
      **kwargs: passed to cc_library.
    """
    stems = [src.removesuffix(".proto") + kind for src in srcs for kind in [".pb", ".grpc.pb"]]
    native.genrule(
        name = name + "_gen",
        srcs = srcs,
        outs = [stem + suffix for stem in stems for suffix in [".cc", ".h"]],
        tools = ["@conda//:bin/protoc", "@conda//:bin/grpc_cpp_plugin"],
        cmd = ("$(execpath @conda//:bin/protoc) -I{0} --cpp_out=$(GENDIR)/{0} --grpc_out=$(GENDIR)/{0} " +
               "--plugin=protoc-gen-grpc=$(execpath @conda//:bin/grpc_cpp_plugin) $(SRCS)").format(root),
    )
    cc_library(
        name = name,
        srcs = [stem + ".cc" for stem in stems],
        hdrs = [stem + ".h" for stem in stems],
        includes = ["."],
        deps = ["@conda//:grpc"],
        **kwargs
    )
