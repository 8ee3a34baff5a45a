load("//pip_package/bazel:rules.bzl", "convxla_folder")

convxla_folder(
    name = "algorithms",
    visibility = ["//ops/engine:__pkg__", "//ops/gpu:__subpackages__", "//tests:__subpackages__"],
    deps = [
        "//ops/core",
        "//ops/gpu/kernels",
    ],
)
