load("//pip_package/bazel:rules.bzl", "convxla_folder")

convxla_folder(
    name = "plan",
    visibility = [
        "//ops/gpu/cuda:__pkg__",
        "//ops/engine:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = ["//ops/core"],
)
