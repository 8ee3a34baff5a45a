"""stock_ops(): tracing for export."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

from tensorflow.python.eager.polymorphic_function import function_context

_active = contextvars.ContextVar("tf_convxla.stock_ops", default=False)
is_active = _active.get


@functools.cache
def _separate_traces() -> None:
    """Makes the mode part of the key under which every tf.function caches its traces."""
    original = function_context.make_function_context

    def make_function_context(*arguments: Any, **keywords: Any) -> Any:
        key = original(*arguments, **keywords)
        return key._replace(context=(key.context, "stock_ops")) if is_active() else key

    function_context.make_function_context = make_function_context


@contextlib.contextmanager
def stock_ops() -> Iterator[None]:
    """Inside, this package's functions and layers are written with stock TensorFlow ops.

    Export a model here for it to load without the package, or to convert to TFLite. Functions that
    were traced before are traced again, and their earlier traces stay in use outside.
    """
    _separate_traces()
    token = _active.set(True)
    try:
        yield
    finally:
        _active.reset(token)
