"""stock_ops(): tracing for export."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tf_convxla._patches import traces

is_active = traces.in_stock_ops.get


@contextlib.contextmanager
def stock_ops() -> Iterator[None]:
    """Inside, this package's functions and layers are written with stock TensorFlow ops.

    Export a model here for it to load without the package, or to convert to TFLite. Functions that
    were traced before are traced again, and their earlier traces stay in use outside.
    """
    traces.KEY.apply()
    token = traces.in_stock_ops.set(True)
    try:
        yield
    finally:
        traces.in_stock_ops.reset(token)
