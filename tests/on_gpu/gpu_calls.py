"""What the tests on a GPU share."""

import collections
import contextlib
import ctypes
import functools

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from tf_convxla import autotune

# As in tests/gpu_double.
COUNTERS = ("own", "skipped", "cublas", "cudnn")
WRONG_ENGINE, NONDETERMINISTIC_ENGINE = 1, 2
CUDNN_WORKSPACE = 20_000


@functools.cache
def double():
    driver = ctypes.CDLL("libcuda.so.1")
    return driver if hasattr(driver, "gpu_double_count") else None


@contextlib.contextmanager
def launches():
    """Afterwards it has the double's counts, or on a real GPU nothing."""
    counts = collections.Counter()
    read = double().gpu_double_count if double() else lambda _: 0
    before = list(map(read, range(len(COUNTERS))))
    yield counts
    counts.update({name: read(i) - before[i] for i, name in enumerate(COUNTERS)})


def on_cpu(*arrays):
    with tf.device("CPU"):
        return [tf.constant(array) for array in arrays]


def normal(*shape, dtype=tf.float32):
    values = np.random.default_rng(shape).standard_normal(shape)
    return on_cpu(values.astype(dtype.as_numpy_dtype))[0]


def on_gpu(function, *operands, device="GPU:0"):
    """Its results as arrays. It must have needed none of TensorFlow's own kernels."""
    with launches() as counts, tf.device(device):
        results = tf.nest.map_structure(lambda y: y.numpy(), function(*operands))
    assert counts["skipped"] == 0
    return results


def gpu_records():
    return [record for record in autotune.results() if " sm_" in record.device]


def placed_nodes(function, *operands):
    """Those that run, after Grappler and the rewriter."""
    context.enable_run_metadata()
    try:
        tf.nest.map_structure(lambda y: y.numpy(), function(*operands))
        graphs = context.export_run_metadata().function_graphs[-1].partition_graphs
    finally:
        context.disable_run_metadata()
    return [node for graph in graphs for node in graph.node]


def placed_ops(function, *operands):
    return collections.Counter(node.op for node in placed_nodes(function, *operands))
