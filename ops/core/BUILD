load("//pip_package/bazel:rules.bzl", "convxla_folder")

convxla_folder(
    name = "core",
    visibility = [
        "//ops:__subpackages__",
        "//tests:__subpackages__",
    ],
)
