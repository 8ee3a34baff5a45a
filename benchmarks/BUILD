load("//pip_package/bazel:rules.bzl", "COPTS")

cc_binary(
    name = "limits",
    srcs = ["limits.cc"],
    copts = COPTS + [
        "-march=native",
        "-ffp-contract=fast",
    ],
    linkopts = ["-pthread"],
)
