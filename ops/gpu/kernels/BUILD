package(default_visibility = ["//ops/gpu:__subpackages__", "//tests:__subpackages__"])

# Each needs only those before it.
PORTABLE = [
    "intrinsics.h",
    "elements.h",
    "vectors.h",
    "passes.h",
    "depthwise.h",
    "pointwise.h",
]

NVIDIA = [
    "warp_tiles.h",
    "implicit_gemm.h",
]

cc_library(
    name = "kernels",
    hdrs = PORTABLE + NVIDIA,
    deps = ["//ops/core"],
)

# The text for a run-time compiler, as a string literal.
[genrule(
    name = name,
    srcs = headers,
    outs = [name + ".inc"],
    cmd = "(echo 'R\"kernels('; grep -hv '^#include' $(SRCS); echo ')kernels\"') > $@",
) for name, headers in [("portable", PORTABLE), ("nvidia", NVIDIA)]]
