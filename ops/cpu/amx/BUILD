load("//pip_package/bazel:rules.bzl", "convxla_folder")

convxla_folder(
    name = "amx",
    visibility = [
        "//ops/cpu:__subpackages__",
        "//ops/engine:__pkg__",
    ],
    deps = [
        "//ops/cpu",
        "//ops/cpu/direct",
    ],
)
