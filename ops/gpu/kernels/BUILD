package(default_visibility = ["//ops/gpu:__subpackages__", "//tests:__subpackages__"])

# Each needs only those before it.
HEADERS = [
    "intrinsics.h",
    "elements.h",
    "vectors.h",
    "passes.h",
    "depthwise.h",
    "warp_tiles.h",
    "implicit_gemm.h",
    "pointwise.h",
]

cc_library(
    name = "kernels",
    hdrs = HEADERS,
    deps = ["//ops/core"],
)

# The text for NVRTC, as a string literal.
genrule(
    name = "source",
    srcs = HEADERS,
    outs = ["source.inc"],
    cmd = "(echo 'R\"kernels('; grep -hv '^#include' $(SRCS); echo ')kernels\"') > $@",
)
