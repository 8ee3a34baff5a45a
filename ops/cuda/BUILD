load("@tensorflow//:features.bzl", "HAS_CUDA_HEADERS")
load("//pip_package/bazel:rules.bzl", "convxla_library")

package(default_visibility = ["//tests:__subpackages__"])

# The kernels are plain C++, so tests run them on the host.
convxla_library(
    name = "kernel_arguments",
    hdrs = [
        "device_kernels.h",
        "kernel_arguments.h",
    ],
    deps = ["//ops/core"],
)

genrule(
    name = "kernel_source",
    srcs = ["device_kernels.h"],
    outs = ["device_kernels.inc"],
    cmd = "(echo 'R\"kernels('; cat $<; echo ')kernels\"') > $@",
)

convxla_library(
    name = "back_end",
    srcs = glob(["*.cc"], exclude = ["kernel_arguments.cc", "unavailable.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-Wno-deprecated-declarations"],
    linkopts = ["-ldl"],
    tags = ["manual"],
    textual_hdrs = [":kernel_source"],
    deps = [
        ":kernel_arguments",
        "//ops/launch",
        "@tensorflow//:cuda_headers",
    ],
)

convxla_library(
    name = "unavailable",
    hdrs = ["cuda_device.h"],
    deps = ["//ops/core"],
)

alias(
    name = "cuda",
    actual = ":back_end" if HAS_CUDA_HEADERS else ":unavailable",
    visibility = ["//ops/engine:__pkg__", "//tests:__subpackages__"],
)
