"""Tells the engine of each DLPack export, as its consumer may write to weights that we keep."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from tf_convxla._library import hooks
from tf_convxla._patches.patch import Patch

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _export(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    capsule = original(*args, **kwargs)
    try:
        hooks.convxla_watch_export(ctypes.c_void_p(_pointer_in(capsule, b"dltensor")))
    except ValueError as error:
        EXPORT.give_up(error)
        hooks.convxla_trust_no_buffers()
    return capsule


# Both to_dlpack() and Tensor.__dlpack__() call it.
EXPORT = Patch("tensorflow.python.pywrap_tfe", "TFE_ToDlpackCapsule", _export)
if not EXPORT.apply():
    hooks.convxla_trust_no_buffers()
