"""A write through DLPack is seen by the next call, as in stock TensorFlow."""

import ctypes
import gc

import numpy as np
import pytest
import tensorflow as tf
from reference import assert_close
from rewriting import normal, ops_run

import tf_convxla
from tf_convxla import autotune

X = normal(1, 16, 16, 32)
pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def view(capsule, tensor):
    """What a consumer such as PyTorch makes of it. A DLTensor starts with its data's address."""
    data = ctypes.c_void_p.from_address(pointer_in(capsule, b"dltensor")).value
    return np.ctypeslib.as_array((ctypes.c_float * tensor.shape.num_elements()).from_address(data))


EXPORTS = {"to_dlpack": tf.experimental.dlpack.to_dlpack, "protocol": lambda x: x.__dlpack__()}


def double(tensor, export=tf.experimental.dlpack.to_dlpack):
    capsule = export(tensor)
    view(capsule, tensor)[:] *= 2


def settled(function):
    return [function(X).numpy() for _ in range(5)][-1]


def layer():
    variables = {"filter": tf.Variable(normal(3, 3, 32, 32)), "gamma": tf.Variable(tf.ones(32) * 3)}
    variance = tf.Variable(tf.ones(32) * 2)

    def call(x):
        scale = variables["gamma"] * tf.math.rsqrt(variance)
        return tf.nn.conv2d(x, variables["filter"], 1, "SAME") * scale

    tf_convxla.enable()
    return call, variables


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("written", ["filter", "gamma"])
@pytest.mark.parametrize("mode", [tf.function, lambda f: f], ids=["graph", "eager"])
def test_a_write_through_a_passing_export_is_seen(mode, written, export):
    call, variables = layer()
    function = mode(call)
    for _ in range(3):
        before = settled(function)
        double(variables[written].read_value(), EXPORTS[export])
        assert_close(function(X), 2 * before)


@pytest.mark.parametrize("written", ["filter", "gamma"])
def test_every_write_through_a_lasting_export_is_seen(written):
    call, variables = layer()
    function, tensor = tf.function(call), variables[written].read_value()
    capsule = tf.experimental.dlpack.to_dlpack(tensor)
    for _ in range(3):
        before = settled(function)
        view(capsule, tensor)[:] *= 2
        assert_close(function(X), 2 * before)
    assert autotune.stats().kept_filters == (written != "filter")
    del capsule
    gc.collect()
    for _ in range(20):
        settled(function)
    assert autotune.stats().kept_filters == 1


def test_a_write_to_a_part_of_a_constant_is_seen():
    filter = normal(3, 3, 32, 32) + 0
    call = lambda x: tf_convxla.conv2d(x, filter, 1, "SAME")  # noqa: E731
    settled(call)
    assert autotune.stats().kept_filters == 1
    double(filter[1:2])
    assert_close(call(X), tf.nn.conv2d(X, filter, 1, "SAME"))


def test_a_write_to_a_result_does_not_reach_what_is_kept():
    call, variables = layer()
    function = tf.function(lambda x: (call(x), tf.exp(variables["gamma"] / 3)))
    for _ in range(5):
        _, derived = function(X)
    double(derived)
    assert_close(function(X)[1], np.full(32, np.e))


def test_exporting_other_tensors_leaves_the_weights_kept():
    function = tf.function(layer()[0])
    settled(function)
    assert "ConvxlaWeights" in ops_run(function, X)
    double(function(X))
    assert autotune.stats().kept_filters == 1


def test_clear_drops_what_was_computed_from_weights():
    call, variables = layer()
    function = tf.function(call)
    before = settled(function)
    variables["gamma"].read_value()._numpy()[:] *= 2  # No public function gives such a view.
    autotune.clear()
    assert_close(function(X), 2 * before)
