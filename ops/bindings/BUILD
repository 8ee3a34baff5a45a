load("//pip_package/bazel:rules.bzl", "convxla_library")

convxla_library(
    name = "attributes",
    srcs = [],
    hdrs = glob(["*.h"]),
    visibility = [":__subpackages__"],
    deps = [
        "//ops/core",
        "@tensorflow",
    ],
)
