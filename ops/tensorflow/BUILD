load("//pip_package/bazel:rules.bzl", "TENSORFLOW_COPTS", "convxla_library")

convxla_library(
    name = "attributes",
    srcs = [],
    visibility = ["//ops/xla:__pkg__"],
    deps = [
        "//ops/core",
        "@tensorflow",
    ],
)

convxla_library(
    name = "ops",
    srcs = glob(["*.cc", "*.h"], exclude = ["attributes.h", "broadcast_epilogue.*"]),
    alwayslink = True,
    copts = TENSORFLOW_COPTS,
    visibility = ["//ops:__pkg__"],
    deps = [
        ":attributes",
        ":broadcast_epilogue",
        "//ops/engine",
    ],
)

convxla_library(
    name = "broadcast_epilogue",
    copts = ["-O3"],
    deps = ["//ops/core"],
)
