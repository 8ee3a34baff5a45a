"""enable() and disable()."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from tf_convxla._library import CAN_REWRITE_HLO, hooks
from tf_convxla._rewriter import captures, repeats
from tf_convxla._rewriter.driver import Rewriter, Scope
from tf_convxla._rewriter.findings import Finding

_enabled = False
_use_gpu = False
# Each is told what became of the convolutions of every graph that is about to run.
observers: list[Callable[[list[Finding]], None]] = []


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Beside a traced model's objects, Python's garbage collector would take most of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _rewrite(graph: bytes, scope: int, explains: bool) -> tuple[bytes | None, list[Finding]]:
    rewriter = Rewriter(tf.compat.v1.GraphDef.FromString(graph), Scope(scope), _use_gpu)
    edits = rewriter.run(explains=explains)
    return None if edits is None else edits.SerializeToString(), rewriter.findings


def callback(findings: list[Finding] | None = None) -> Any:
    """A Rewriter for ops/bindings/tensorflow/graph_hooks.cc. With a list, it explains into that."""

    def rewrite(data: int, size: int, scope: int, reply: int) -> None:
        try:
            with _without_collections():
                result, found = _rewrite(ctypes.string_at(data, size), scope, findings is not None)
            if result is not None:
                hooks.convxla_graph_reply(
                    ctypes.c_void_p(reply), result, ctypes.c_size_t(len(result))
                )
            for observe in observers if findings is None else [findings.extend]:
                observe(found)
        except Exception as error:
            warnings.warn(
                f"tf_convxla: running a graph as it is, because rewriting it failed: {error!r}",
                stacklevel=1,
            )

    arguments = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
    return ctypes.CFUNCTYPE(None, *arguments)(rewrite)


_REWRITER = callback()


def _switch(enabled: bool, use_gpu: bool) -> None:
    global _enabled, _use_gpu
    if (enabled, use_gpu) == (_enabled, _use_gpu):
        return
    _enabled, _use_gpu = enabled, use_gpu
    hooks.convxla_set_graph_rewriter(_REWRITER if enabled else None)
    if CAN_REWRITE_HLO:
        hooks.convxla_set_hlo_rewriter(enabled, use_gpu)
    captures.switch(enabled)
    repeats.switch(enabled)
    # Functions that already ran are instantiated again, and so pass the rewriter.
    context.context().clear_kernel_cache()


class _Restorer:
    def __init__(self) -> None:
        self._before = _enabled, _use_gpu

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _switch(*self._before)

    def __repr__(self) -> str:
        return f"<tf_convxla is {'enabled' if _enabled else 'disabled'}>"


def enable(gpu: bool = False) -> contextlib.AbstractContextManager[None]:
    """Runs the stock convolutions of every model and function on this package's engine, fused.

    It also applies to functions that already ran or were compiled. Saved files never change.
    Switching restarts the sequences of seeded random ops, as `tf.random.set_seed` does.

    After a `with enable():` block, things are as they were before it. The switch is the whole
    process's, so meanwhile it is on for other threads too.

    Args:
        gpu: Whether to take convolutions that would run on a GPU too. The TensorFlow
            kernels for that have run only on a double of one.
    """
    restorer = _Restorer()
    _switch(True, bool(gpu))
    return restorer


def disable() -> None:
    """Undoes `enable()`."""
    _switch(False, False)


def is_enabled() -> bool:
    """Whether `enable()` is in force."""
    return _enabled


# TensorFlow's threads must not call into an interpreter that is shutting down.
atexit.register(hooks.convxla_set_graph_rewriter, None)
