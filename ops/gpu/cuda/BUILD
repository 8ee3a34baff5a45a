load("@tensorflow//:features.bzl", "HAS_CUDA_HEADERS")
load("//pip_package/bazel:rules.bzl", "convxla_library")

package(default_visibility = ["//tests:__subpackages__"])

convxla_library(
    name = "back_end",
    srcs = glob(["*.cc"], exclude = ["unavailable.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-Wno-deprecated-declarations"],
    tags = ["manual"],
    textual_hdrs = ["//ops/gpu/kernels:nvidia"],
    deps = [
        "//ops/gpu/runtime",
        "//ops/plan",
        "@tensorflow//:cuda_headers",
    ],
)

convxla_library(
    name = "unavailable",
    hdrs = ["back_end.h", "generations.h"],
    deps = ["//ops/gpu/runtime"],
)

alias(
    name = "cuda",
    actual = ":back_end" if HAS_CUDA_HEADERS else ":unavailable",
    visibility = ["//ops/engine:__pkg__", "//tests:__subpackages__"],
)
