"""enable() and disable() change no op's state, and leave nothing behind."""

import concurrent.futures
import contextlib
import gc
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from calls import run_python
from rewriting import X, conv
from tensorflow.python.eager import context

import tf_convxla
from tf_convxla import autotune
from tf_convxla._rewriter import switch

pytestmark = pytest.mark.both_onednn_settings


@pytest.fixture(autouse=True)
def no_seed():
    yield
    tf.random.set_seed(None)


def noise(x):
    return tf.random.uniform([3]) + 0 * tf.reduce_sum(x)


def with_many_variables():
    model = keras.Sequential([keras.layers.Conv2D(4, 1) for _ in range(9)])
    model.build(X.shape)
    return tf.function(lambda: noise(model(X)))


def in_a_loop():
    body = lambda i, total: (i + 1, total + noise(conv(X)))  # noqa: E731
    return tf.function(lambda: tf.while_loop(lambda i, _: i < 2, body, (0, tf.zeros(3)))[1])


def not_inlined():
    inner = tf.function(noise, experimental_attributes={"_noinline": True})
    return tf.function(lambda: inner(conv(X)))


DRAWS = {
    "eager": lambda: lambda: noise(conv(X)),
    "no convolution": lambda: tf.function(lambda: noise(X)),
    "convolution": lambda: tf.function(lambda: noise(conv(X))),
    "shuffle": lambda: tf.function(
        lambda: tf.random.shuffle(tf.range(9.0)) + 0 * conv(X)[0, 0, 0, 0]
    ),
    "many variables": with_many_variables,
    "loop": in_a_loop,
    "not inlined": not_inlined,
}


@pytest.mark.parametrize("name", DRAWS)
def test_seeded_ops_go_on_as_if_nothing_were_switched(name):
    def draws(blocks):
        tf.random.set_seed(1)
        draw, found = DRAWS[name](), []
        for block in blocks:
            runs = autotune.stats().runs
            with block():
                found.append(tuple(draw().numpy()))
                is_ours = tf_convxla.is_enabled() and name != "no convolution"
            assert (autotune.stats().runs > runs) == is_ours
        return found

    on, off = tf_convxla.enable, contextlib.nullcontext
    expected = draws([off] * 7)
    assert len(set(expected)) == 7
    assert draws([on] * 7) == expected
    assert draws([off, off, on, off, on, on, off]) == expected


def test_setting_the_seed_still_restarts_them():
    tf.random.set_seed(1)
    draw = DRAWS["convolution"]()
    first = draw()
    tf_convxla.enable()  # It now holds the op for a call that has yet to come.
    tf.random.set_seed(1)
    np.testing.assert_array_equal(draw(), first)


def test_each_epoch_of_a_dataset_starts_as_in_stock():
    def epochs(block):
        tf.random.set_seed(1)
        data, found = tf.data.Dataset.range(2).map(lambda _: noise(conv(X))), []
        for _ in range(3):
            with block():
                found.append([tuple(x) for x in data.as_numpy_iterator()])
        return found

    assert epochs(tf_convxla.enable) == epochs(contextlib.nullcontext)


def test_a_seeded_function_that_ran_before_the_import_keeps_its_place():
    _, log = run_python(
        """
        import tensorflow as tf
        tf.random.set_seed(1)
        x = tf.ones([1, 4, 4, 1])
        convolve = lambda: tf.nn.conv2d(x, x[0, :, :, :, None], 1, "VALID")
        seeded = tf.function(lambda: tf.random.normal([]) + convolve())
        plain = tf.function(convolve)
        draws = lambda: [float(tf.squeeze(seeded())), float(tf.random.uniform([]))]
        before, _ = draws(), plain()
        import tf_convxla
        tf_convxla.enable()
        assert len({*before, *draws()}) == 4
        plain()
        assert tf_convxla.autotune.stats().runs == 1
        """
    )
    assert "ran before tf_convxla was imported" in log


def test_other_threads_go_on_calling_while_it_switches():
    function, expected = tf.function(lambda: tf.nn.relu(conv(X))), tf.nn.relu(conv(X))
    done = threading.Event()

    def call():
        while not done.is_set():
            for result in function(), tf.nn.relu(conv(X)):
                np.testing.assert_allclose(result, expected, atol=1e-4)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        callers = [pool.submit(call) for _ in range(2)]
        for _ in range(20):
            with tf_convxla.enable():
                function()
        done.set()
        for caller in callers:
            caller.result()


@pytest.mark.parametrize("nested", [False, True])
def test_the_copy_of_a_compiled_function_goes_with_it(nested):
    def copies():
        gc.collect(), gc.collect()
        return {name for name in context.context().list_function_names() if "_convxla_" in name}

    before = copies()
    tf_convxla.enable()
    inner = tf.function(conv, autograph=False) if nested else conv
    function = tf.function(lambda x, f=inner: tf.nn.relu(f(x)), jit_compile=True, autograph=False)
    function(X)
    assert len(copies() - before) == 1 + nested
    function(X[:1])
    del function, inner
    assert not copies() - before


def test_overlapping_rewrites_leave_the_collector_on():
    pause = switch._without_collections
    pause.__enter__(), pause.__enter__()
    pause.__exit__()
    assert not gc.isenabled()
    pause.__exit__()
    assert gc.isenabled()


def test_nodes_of_another_process_stay_stock():
    worker = """
        import sys, tensorflow as tf
        tf.distribute.Server(tf.train.ClusterSpec({"worker": [sys.argv[1]]}), "worker", 0).join()
        """
    run_python(
        """
        import socket, sys, keras, numpy as np, tensorflow as tf, tf_convxla
        from calls import start_python
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        worker = start_python(sys.argv[1], address)
        try:
            tf.config.experimental_connect_to_host(address)
            from rewriting import X, conv
            there = lambda: tf.device("/job:worker/task:0/device:CPU:0")
            model = keras.Sequential([keras.layers.Conv2D(4, 1) for _ in range(9)])
            model.build(X.shape)

            def in_both(x):
                y = tf.nn.relu(conv(x))
                with there():
                    return y + tf.cond(x[0, 0, 0, 0] < 1e9, lambda: tf.tanh(conv(x)), lambda: y)

            def all_there(function):
                with there():
                    return function(X)

            calls = [lambda: tf.function(in_both)(X), lambda: all_there(conv)]
            calls += [lambda: all_there(tf.function(model))]
            expected = [call().numpy() for call in calls]
            with there():
                tf_convxla.enable()
            for call, values in zip(calls, expected):
                np.testing.assert_allclose(call(), values, atol=1e-4)
            assert tf_convxla.autotune.stats().runs == 1
            found = tf_convxla.explain(in_both, X).convolutions
            assert sorted(c.reason for c in found if not c.rewritten) == [
                "it runs on a device of another process"
            ]
        finally:
            worker.kill()
        """,
        worker,
    )
