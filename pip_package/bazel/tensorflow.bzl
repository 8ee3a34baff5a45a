"""Makes a repository of the TensorFlow wheel that $PYTHON_BIN_PATH (or python3) has installed."""

_LOCATE = "import importlib.util as u; print(u.find_spec('tensorflow').submodule_search_locations[0])"

def _tensorflow_repository_impl(ctx):
    python = ctx.os.environ.get("PYTHON_BIN_PATH") or ctx.which("python3")
    located = ctx.execute([python or "python3", "-c", _LOCATE])
    if located.return_code:
        fail("%s has no TensorFlow. Point PYTHON_BIN_PATH at a Python that has it." % python)
    for entry in ["include", "libtensorflow_cc.so.2", "libtensorflow_framework.so.2"]:
        ctx.symlink("%s/%s" % (located.stdout.strip(), entry), entry)
    has_cuda = ctx.path("include/third_party/gpus/cudnn/include/cudnn_graph.h").exists
    has_onednn = ctx.path("include/external/onednn_async/include/oneapi/dnnl/dnnl_config.h").exists
    ctx.file("features.bzl", "HAS_CUDA_HEADERS = %s\nHAS_ONEDNN_HEADERS = %s\n" % (has_cuda, has_onednn))
    ctx.symlink(Label("//pip_package/bazel:tensorflow.BUILD"), "BUILD")

tensorflow_repository = repository_rule(
    implementation = _tensorflow_repository_impl,
    environ = ["PYTHON_BIN_PATH"],
    local = True,
)
