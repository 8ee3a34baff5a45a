load("//pip_package/bazel:rules.bzl", "COPTS", "convxla_library")

USERS = [
    "//ops/bindings/tensorflow:__pkg__",
    "//ops/bindings/xla:__pkg__",
    "//tests:__subpackages__",
]

convxla_library(
    name = "implementation",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    alwayslink = True,
    visibility = [
        "//benchmarks:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//ops/autotune",
        "//ops/core",
        "//ops/cpu",
        "//ops/cpu/amx",
        "//ops/cpu/depthwise",
        "//ops/cpu/direct",
        "//ops/cpu/elementwise",
        "//ops/cpu/onednn",
        "//ops/cpu/winograd",
        "//ops/gpu/algorithms",
        "//ops/gpu/cuda",
        "//ops/gpu/rocm",
        "//ops/gpu/runtime",
        "//ops/plan",
    ],
)

# The one copy of the engine in a process. It needs neither TensorFlow nor a GPU's libraries to load.
cc_binary(
    name = "libconvxla_engine.so",
    copts = COPTS,
    linkopts = [
        "-Wl,-soname,libconvxla_engine.so",
        "-Wl,-Bsymbolic-functions",
        "-Wl,--version-script=$(location exports.lds)",
    ],
    linkshared = True,
    visibility = ["//:__pkg__"] + USERS,
    deps = [
        "exports.lds",
        ":implementation",
    ],
)

convxla_library(
    name = "engine",
    srcs = [":libconvxla_engine.so"],
    hdrs = [
        "c_api.h",
        "engine.h",
        "exported_memory.h",
        "filter_watch.h",
        "kept_filters.h",
        "primitive.h",
        "region/region.h",
        "sequence/member.h",
        "sequence/sequence.h",
        "sweeps/sweeps.h",
    ],
    visibility = USERS,
    deps = ["//ops/core"],
)
