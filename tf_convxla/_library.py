"""Loads the op library, into the one TensorFlow release whose binary interface it has."""

import ctypes
from pathlib import Path

_RELEASE = "2.22"
_ADVICE = f"Install it with: pip install 'tensorflow=={_RELEASE}.*'"

try:
    import tensorflow as tf
except ModuleNotFoundError as error:
    if error.name != "tensorflow":
        raise
    raise ImportError(f"tf_convxla needs TensorFlow {_RELEASE}. {_ADVICE}") from error

if not tf.__version__.startswith(_RELEASE + "."):
    raise ImportError(f"tf_convxla needs TensorFlow {_RELEASE}, found {tf.__version__}. {_ADVICE}")

_PATH = Path(__file__).with_name("libconvxla_ops.so")
if not _PATH.exists():
    raise ImportError(
        f"{_PATH} is missing, so this is a source tree that was not built. Run `make build` in it, "
        "or install the package with pip and import it from another folder."
    )

ops = tf.load_op_library(str(_PATH))
hooks = ctypes.CDLL(str(_PATH))
