load("//pip_package/bazel:rules.bzl", "convxla_folder")

convxla_folder(
    name = "runtime",
    linkopts = ["-ldl"],
    textual_hdrs = ["//ops/gpu/kernels:portable"],
    visibility = ["//ops/engine:__pkg__", "//ops/gpu:__subpackages__", "//tests:__subpackages__"],
    deps = ["//ops/gpu/algorithms"],
)
