"""Makes a repository of ROCm's headers, if $ROCM_PATH, /opt/rocm or /usr has them."""

_HEADERS = ["hip/hip_runtime_api.h", "hip/hiprtc.h", "miopen/miopen.h"]

_BUILD = """
cc_library(
    name = "headers",
    hdrs = glob(["include/**"], allow_empty = True),
    defines = ["__HIP_PLATFORM_AMD__"],
    includes = ["include"],
    visibility = ["@tf_convxla//ops/gpu/rocm:__pkg__", "@tf_convxla//tests:__subpackages__"],
)
"""

def _rocm_repository_impl(ctx):
    roots = [root for root in [ctx.os.environ.get("ROCM_PATH"), "/opt/rocm", "/usr"] if root]
    found = [root for root in roots if all([ctx.path(root + "/include/" + h).exists for h in _HEADERS])]

    # Only these folders, as the one above may be a whole system's.
    for folder in ["hip", "miopen"] if found else []:
        ctx.symlink(found[0] + "/include/" + folder, "include/" + folder)
    ctx.file("features.bzl", "HAS_ROCM_HEADERS = %r\n" % bool(found))
    ctx.file("BUILD", _BUILD)

rocm_repository = repository_rule(
    implementation = _rocm_repository_impl,
    environ = ["ROCM_PATH"],
    local = True,
)
