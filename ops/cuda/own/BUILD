load("//pip_package/bazel:rules.bzl", "convxla_folder")

convxla_folder(
    name = "own",
    visibility = ["//ops/cuda:__pkg__", "//tests:__subpackages__"],
    deps = [
        "//ops/core",
        "//ops/cuda/kernels",
    ],
)
