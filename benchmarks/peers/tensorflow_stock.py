"""Stock TensorFlow. TF_ENABLE_ONEDNN_OPTS chooses between its two sets of kernels."""

from __future__ import annotations

import functools
import os
import timeit
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from benchmarks import networks
from benchmarks.cases import Case
from benchmarks.peers import PRECISION, Prepared


def _quicker(graph: Any, eager: Any) -> Any:
    """Calling a tf.function can take as long as a small layer, which no other peer pays."""
    graph()
    if timeit.timeit(graph, number=1) > 0.03:
        return graph
    rounds = [[timeit.timeit(call, number=1) for call in (graph, eager)] for _ in range(5)]
    return (graph, eager)[np.argmin(np.min(rounds, axis=0))]


def prepare(module: Any, case: Case, x: Any, w: Any, y: Any, jit_compile: bool = False) -> Prepared:
    """`module` has conv2d and its two gradients."""
    given = case.layer
    strides, dilations = [1, given.stride, given.stride, 1], [1, given.dilation, given.dilation, 1]
    padding: Any = (
        "SAME" if given.stride == 1 else [[0, 0], *([pad, pad] for pad in case.pads), [0, 0]]
    )
    names = ["conv2d", "conv2d_backprop_input", "conv2d_backprop_filter"]
    result_shape = {"forward": y, "backward_input": x, "backward_filter": w}[case.kind].shape
    if not hasattr(module, "enable") and given.groups == given.channels > 1:
        names = [
            f"depthwise_conv2d_native{suffix}"
            for suffix in ("", "_backprop_input", "_backprop_filter")
        ]
        w = w.reshape(*given.filter, -1, 1)

    def run(x: tf.Tensor, w: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        forward, backward_input, backward_filter = (getattr(module, name) for name in names)
        function = {
            "forward": functools.partial(forward, x, w),
            "backward_input": functools.partial(backward_input, x.shape, w, y),
            "backward_filter": functools.partial(backward_filter, x, w.shape, y),
        }[case.kind]
        return function(strides, padding, dilations=dilations)

    tensors = [tf.constant(array) for array in (x, w, y)]
    concrete = tf.function(run, jit_compile=jit_compile, autograph=False).get_concrete_function(
        *tensors
    )
    call = functools.partial(concrete, *tensors)
    if not jit_compile:
        call = _quicker(call, functools.partial(run, *tensors))
    return call, lambda result: result.numpy().reshape(result_shape)


layer = functools.partial(prepare, tf.compat.v1.nn)


def network(name: str, batch: int) -> tuple[Any, tf.Tensor]:
    if os.environ.get(PRECISION) == "mixed_bfloat16":
        keras.config.set_dtype_policy("mixed_bfloat16")
    net = networks.build(name)
    return net, tf.constant(networks.inputs_for(net, batch))


def frozen(name: str, batch: int) -> tuple[Any, np.ndarray]:
    """For converters: a function of that batch size with constant weights, and its argument."""
    net, images = network(name, batch)
    concrete = tf.function(lambda x: net(x)).get_concrete_function(images)
    return convert_variables_to_constants_v2(concrete), images.numpy()


def model(name: str, training: bool, batch: int, jit_compile: bool = False) -> Prepared:
    net, images = network(name, batch)
    if not training:
        return functools.partial(tf.function(net, jit_compile=jit_compile), images), np.asarray
    optimizer = keras.optimizers.SGD(networks.LEARNING_RATE, networks.MOMENTUM)
    net.compile(optimizer, "mse", jit_compile=jit_compile)
    step = functools.partial(
        net.train_on_batch, images, tf.constant(networks.targets_for(net, batch))
    )
    return step, lambda _: networks.sample_of(m.numpy() for m in optimizer.momentums)


def server() -> Callable[[np.ndarray], Any]:
    """A network for images of any size, which has been called once."""
    net = keras.applications.ResNet50(weights=None, include_top=False)
    serve = tf.function(net, input_signature=[tf.TensorSpec([None, None, None, 3])])
    serve(tf.ones([1, 128, 128, 3]))
    return lambda images: serve(tf.constant(images))
