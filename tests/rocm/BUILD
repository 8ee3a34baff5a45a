load("//pip_package/bazel:rules.bzl", "COPTS")

# These need ROCm's headers; `make test-rocm` builds them.
[cc_binary(
    name = name,
    srcs = srcs,
    copts = COPTS + ["-O1"],
    linkopts = ["-Wl,-soname," + name],
    linkshared = True,
    tags = ["manual"],
    deps = deps,
) for name, srcs, deps in [
    ("libhip_double.so", ["hip_double.cc"], ["//tests:host_compiler", "@rocm//:headers"]),
    ("libhiprtc_double.so", ["hiprtc_double.cc"], ["//tests:host_compiler", "@rocm//:headers"]),
    ("libmiopen_double.so", ["miopen_double.cc"], ["//ops/core", "@rocm//:headers"]),
    ("libcompile_kernel.so", ["compile_kernel.cc"], ["//ops/gpu/rocm:back_end"]),
    ("librocm_tensorflow.so", ["rocm_tensorflow.cc"], []),
]]
