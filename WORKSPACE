workspace(name = "tokendraw")

load("//bazel:conda.bzl", "conda_repository")
load("//bazel:offline.bzl", "offline_rule_sets")

offline_rule_sets()

# Every third-party library and tool comes from the environment that environment.yml pins.
conda_repository(
    name = "conda",
    build_file = "//bazel:conda.BUILD",
    lock_file = "//:environment.yml",
)
