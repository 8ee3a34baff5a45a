"""enable() and disable()."""

from __future__ import annotations

import atexit
import ctypes
import functools
import warnings
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from tf_convxla._library import hooks
from tf_convxla._rewriter import captures
from tf_convxla._rewriter.driver import Options, Rewriter, Scope
from tf_convxla._rewriter.findings import Finding

_enabled = False
_use_gpu = False


def _options() -> Options:
    has_accelerator = any(tf.config.get_visible_devices(kind) for kind in ("TPU", "GPU"))
    return Options(_use_gpu, rewrites_hlo=not has_accelerator)


def callback(findings: list[Finding] | None = None) -> Any:
    """A Rewriter for ops/bindings/tensorflow/graph_hooks.cc, which may add to a list of findings."""
    options = _options()

    def rewrite(data: int, size: int, scope: int, reply: int) -> None:
        try:
            description = tf.compat.v1.GraphDef.FromString(ctypes.string_at(data, size))
            rewriter = Rewriter(description, Scope(scope), options)
            if (edits := rewriter.run(explains=findings is not None)) is not None:
                result = edits.SerializeToString()
                hooks.convxla_graph_reply(
                    ctypes.c_void_p(reply), result, ctypes.c_size_t(len(result))
                )
            if findings is not None:
                findings.extend(rewriter.findings)
        except Exception as error:
            warnings.warn(
                f"tf_convxla: running a graph as it is, because rewriting it failed: {error!r}",
                stacklevel=1,
            )

    arguments = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
    return ctypes.CFUNCTYPE(None, *arguments)(rewrite)


@functools.cache
def _lasting_callback(_: Options) -> Any:
    """Another thread may still be in one that has been replaced."""
    return callback()


def _switch(enabled: bool, use_gpu: bool) -> None:
    global _enabled, _use_gpu
    if (enabled, use_gpu) == (_enabled, _use_gpu):
        return
    _enabled, _use_gpu = enabled, use_gpu
    hooks.convxla_set_graph_rewriter(_lasting_callback(_options()) if enabled else None)
    hooks.convxla_set_hlo_rewriter(enabled and _options().rewrites_hlo)
    captures.switch(enabled)
    # Functions that already ran are instantiated again, and so pass the rewriter.
    context.context().clear_kernel_cache()


def enable(gpu: bool = False) -> None:
    """Runs the stock convolutions of every model and function on this package's engine, fused.

    It also applies to functions that already ran or were compiled. Saved files never change.
    Switching restarts the sequences of seeded random ops, as `tf.random.set_seed` does.

    Args:
        gpu: Whether to take convolutions that would run on a GPU too. The TensorFlow
            kernels for that have not been run on one.
    """
    _switch(True, bool(gpu))


def disable() -> None:
    """Undoes `enable()`."""
    _switch(False, False)


hooks.convxla_set_python_lock_query(ctypes.pythonapi.PyGILState_Check)
# TensorFlow's threads must not call into an interpreter that is shutting down.
atexit.register(hooks.convxla_set_graph_rewriter, None)
