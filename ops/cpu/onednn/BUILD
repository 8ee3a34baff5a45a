load("@tensorflow//:features.bzl", "HAS_ONEDNN_HEADERS")
load("//pip_package/bazel:rules.bzl", "convxla_library")

convxla_library(
    name = "onednn",
    srcs = glob(["*.cc", "*.h"], exclude = ["absent.cc"]) if HAS_ONEDNN_HEADERS else ["absent.cc"],
    linkopts = ["-ldl"],
    visibility = ["//ops/engine:__pkg__"],
    deps = [
        "//ops/cpu",
        "//ops/cpu/amx",
        "//ops/cpu/depthwise",
        "//ops/cpu/direct",
        "@tensorflow//:onednn_headers",
    ],
)
