load("//pip_package/bazel:rules.bzl", "convxla_folder")

convxla_folder(
    name = "plan",
    visibility = [
        "//ops/gpu:__subpackages__",
        "//ops/engine:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = ["//ops/core"],
)
