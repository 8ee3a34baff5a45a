"""enable() and disable()."""

from __future__ import annotations

import atexit
import ctypes
import warnings

import tensorflow as tf
from tensorflow.python.eager import context

from tf_convxla._library import hooks
from tf_convxla._rewriter.driver import Placement, Rewriter

_enabled = False
_use_gpu = False


def placement() -> Placement:
    accelerators = [kind for kind in ("TPU", "GPU") if tf.config.get_visible_devices(kind)]
    return Placement(accelerators[0] if accelerators else "CPU", _use_gpu)


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)  # type: ignore[untyped-decorator]
def _rewrite(data: int, size: int, reply: int) -> None:
    try:
        definition = tf.compat.v1.GraphDef.FromString(ctypes.string_at(data, size))
        is_function = any(node.op in ("_Arg", "_Retval") for node in definition.node)
        if Rewriter(definition, placement()).run(is_function):
            result = definition.SerializeToString()
            hooks.convxla_graph_reply(ctypes.c_void_p(reply), result, ctypes.c_size_t(len(result)))
    except Exception as error:
        warnings.warn(
            f"tf_convxla: running a graph as it is, because rewriting it failed: {error!r}",
            stacklevel=1,
        )


def _switch(enabled: bool, use_gpu: bool) -> None:
    global _enabled, _use_gpu
    if (enabled, use_gpu) == (_enabled, _use_gpu):
        return
    _enabled, _use_gpu = enabled, use_gpu
    hooks.convxla_set_graph_rewriter(_rewrite if enabled else None)
    hooks.convxla_set_hlo_rewriter(enabled and placement().default_device == "CPU")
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


# TensorFlow's threads must not call into an interpreter that is shutting down.
atexit.register(hooks.convxla_set_graph_rewriter, None)
