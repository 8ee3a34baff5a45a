"""Under enable() a tf.function remembers its trace, and runs the one that TensorFlow would."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import tracing_compilation

import tf_convxla

X = tf.constant([1.0, 2.0])


@pytest.fixture(autouse=True)
def enabled():
    tf_convxla.enable()


def repeated(function, *arguments):
    return [function(*arguments) for _ in range(4)][-1]


def test_a_repeated_call_looks_no_trace_up(monkeypatch):
    scale = tf.Variable(2.0)
    function = tf.function(lambda x, y, training=False: x * scale - y)
    repeated(function, X, X)
    monkeypatch.delattr(tracing_compilation, "trace_function")
    scale.assign(3.0)
    np.testing.assert_array_equal(function(X, X + 1), [1, 3])
    tf_convxla.disable()
    with pytest.raises(NameError, match="trace_function"):
        function(X, X)


def test_each_shape_and_type_has_its_own_trace():
    function = tf.function(lambda x: tf.constant(f"{x.dtype.name} {x.shape.as_list()}"))
    for _ in range(2):
        assert repeated(function, X) == "float32 [2]"
        assert repeated(function, X[None]) == "float32 [1, 2]"
        assert repeated(function, tf.constant([1, 2])) == "int32 [2]"


def test_a_later_trace_that_fits_better_is_taken():
    function = tf.function(lambda x: tf.constant(str(x.shape.as_list())))
    function.get_concrete_function(tf.TensorSpec([None, None]))
    assert repeated(function, X[None]) == "[None, None]"
    function._function_cache.add(
        tf.function(lambda x: tf.constant("better")).get_concrete_function(X[None]),
        next(iter(function._function_cache._dispatch_dict)),
    )
    result = function(X[None])
    tf_convxla.disable()
    assert result == function(X[None]) == "better"


def test_a_default_that_changes_is_seen():
    terms = [1.0]
    function = tf.function(lambda x, terms=terms: x + sum(terms))
    np.testing.assert_array_equal(repeated(function, X), [2, 3])
    terms.append(2.0)
    np.testing.assert_array_equal(function(X), [4, 5])


def test_a_value_that_is_captured_at_each_call_is_seen():
    box = [tf.constant(1.0)]

    @tf.function
    def function(x):
        graph = tf.compat.v1.get_default_graph()
        return x + graph.capture_call_time_value(lambda: box[0], tf.TensorSpec([]))

    repeated(function, X)
    box[0] = tf.constant(5.0)
    np.testing.assert_array_equal(function(X), [6, 7])


def test_tapes_and_variables_that_the_first_call_made_work():
    made = []

    @tf.function
    def function(x):
        if not made:
            made.append(tf.Variable(3.0))
        return x * made[0]

    repeated(function, X)
    with tf.GradientTape() as tape:
        y = function(X)
    assert tape.gradient(y, made[0]) == 3


def test_a_signature_still_refuses_other_shapes():
    function = tf.function(lambda x: x + 1, input_signature=[tf.TensorSpec([None])])
    np.testing.assert_array_equal(repeated(function, X), [2, 3])
    with pytest.raises(TypeError):
        function(X[None])
