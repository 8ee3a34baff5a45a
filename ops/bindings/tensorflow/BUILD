load("//pip_package/bazel:rules.bzl", "TENSORFLOW_COPTS", "convxla_library")

convxla_library(
    name = "ops",
    srcs = glob(["*.cc", "*.h"], exclude = ["broadcast_epilogue.*"]),
    alwayslink = True,
    copts = TENSORFLOW_COPTS,
    linkopts = ["-ldl"],
    visibility = ["//ops:__pkg__"],
    deps = [
        ":broadcast_epilogue",
        "//ops/bindings:attributes",
        "//ops/engine",
    ],
)

convxla_library(
    name = "broadcast_epilogue",
    copts = ["-O3"],
    deps = ["//ops/core"],
)
