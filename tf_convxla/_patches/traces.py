"""Makes stock_ops() part of the key under which every tf.function caches its traces."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any

from tf_convxla._patches.patch import Patch

in_stock_ops = contextvars.ContextVar("tf_convxla.stock_ops", default=False)


def _make_key(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    key = original(*args, **kwargs)
    return key._replace(context=(key.context, "stock_ops")) if in_stock_ops.get() else key


KEY = Patch(
    "tensorflow.python.eager.polymorphic_function.function_context",
    "make_function_context",
    _make_key,
)
