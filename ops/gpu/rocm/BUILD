load("@rocm//:features.bzl", "HAS_ROCM_HEADERS")
load("//pip_package/bazel:rules.bzl", "convxla_library")

package(default_visibility = ["//tests:__subpackages__"])

convxla_library(
    name = "back_end",
    srcs = glob(["*.cc"], exclude = ["unavailable.cc"]),
    hdrs = glob(["*.h"]),
    tags = ["manual"],
    deps = [
        "//ops/gpu/runtime",
        "//ops/plan",
        "@rocm//:headers",
    ],
)

convxla_library(
    name = "unavailable",
    hdrs = ["back_end.h"],
    deps = ["//ops/gpu/runtime"],
)

alias(
    name = "rocm",
    actual = ":back_end" if HAS_ROCM_HEADERS else ":unavailable",
    visibility = ["//ops/engine:__pkg__"],
)
