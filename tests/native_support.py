"""The library of test-only native code, which `make test` builds."""

import ctypes
import json
from pathlib import Path

from tf_convxla import _engine  # noqa: F401  It must be loaded first, so that there is one engine.

library = ctypes.CDLL(str(Path(__file__).parent.parent / "bazel-bin/tests/libconvxla_testing.so"))


def call(name, *arguments):
    function = getattr(library, "testing_" + name)
    function.restype = ctypes.c_char_p
    reply = json.loads(function(*(a.encode() if isinstance(a, str) else a for a in arguments)))
    if "error" in reply:
        raise RuntimeError(reply["error"])
    return reply
