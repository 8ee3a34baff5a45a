"""Makes a repository of an installed TensorFlow wheel.

It is the one in $TF_CONVXLA_TENSORFLOW, or else the one that $PYTHON_BIN_PATH (or python3) has.
"""

_LOCATE = "import importlib.util as u; print(u.find_spec('tensorflow').submodule_search_locations[0])"

def _locate(ctx):
    python = ctx.os.environ.get("PYTHON_BIN_PATH") or ctx.which("python3")
    located = ctx.execute([python or "python3", "-c", _LOCATE])
    if located.return_code:
        fail("%s has no TensorFlow. Point PYTHON_BIN_PATH at a Python that has it." % python)
    return located.stdout.strip()

def _tensorflow_repository_impl(ctx):
    folder = ctx.os.environ.get("TF_CONVXLA_TENSORFLOW") or _locate(ctx)
    for entry in ["include", "libtensorflow_cc.so.2", "libtensorflow_framework.so.2"]:
        ctx.symlink("%s/%s" % (folder, entry), entry)

    def has(path):
        return ctx.path("include/" + path).exists

    features = {
        "HAS_CUDA_HEADERS": has("third_party/gpus/cudnn/include/cudnn_graph.h"),
        "HAS_ONEDNN_HEADERS": has("external/onednn_async/include/oneapi/dnnl/dnnl_config.h"),
        "HAS_XLA_TRANSFORM": has("xla/service/xla_transform.h"),
        "HIGHWAY": "include/external/" + ("highway" if has("external/highway") else "com_google_highway"),
    }
    ctx.file("features.bzl", "".join(["%s = %r\n" % pair for pair in features.items()]))
    ctx.symlink(Label("//pip_package/bazel:tensorflow.BUILD"), "BUILD")

tensorflow_repository = repository_rule(
    implementation = _tensorflow_repository_impl,
    environ = ["PYTHON_BIN_PATH", "TF_CONVXLA_TENSORFLOW"],
    local = True,
)
