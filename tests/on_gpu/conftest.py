"""TensorFlow's GPU path. `make test` runs these on the double, and pytest alone on a real GPU.

The double skips TensorFlow's own kernels, so operands and expected values come from the CPU.
"""

import gpu_calls
import pytest
import tensorflow as tf
from tensorflow.python.framework import config

from tf_convxla import autotune


@pytest.fixture(autouse=True)
def gpu(fresh_engine):
    if not tf.config.list_physical_devices("GPU"):
        pytest.skip("needs a GPU, or tests/gpu_double/run.py")
    # On the double, each candidate's first run takes a compilation.
    autotune.configure(level=0)
    tf.config.experimental.enable_tensor_float_32_execution(False)
    yield
    tf.config.experimental.enable_tensor_float_32_execution(True)
    config.disable_op_determinism()


@pytest.fixture
def double():
    if gpu_calls.double() is None:
        pytest.skip("is for the double")
    yield gpu_calls.double()
    gpu_calls.double().gpu_double_set_favourite_engine(0)
