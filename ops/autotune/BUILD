load("//pip_package/bazel:rules.bzl", "convxla_folder")

convxla_folder(
    name = "autotune",
    visibility = [
        "//ops/engine:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = ["//ops/core"],
)
