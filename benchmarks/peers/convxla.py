"""This package: its own ops for layers, and enable() for models."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

import tf_convxla
from benchmarks.peers import PRECISION, Prepared, tensorflow_stock

layer = functools.partial(tensorflow_stock.prepare, tf_convxla)


def last_algorithm() -> str:
    return tf_convxla.autotune.results()[-1].algorithm


def model(name: str, training: bool, batch: int) -> Prepared:
    if os.environ.get(PRECISION) == "int8":
        if training:
            raise NotImplementedError("it does not train")
        net, images = tensorflow_stock.network(name, batch)
        small = tf_convxla.quantize(net, [images])
        return functools.partial(tf.function(small), images), np.asarray
    tf_convxla.enable()
    return tensorflow_stock.model(name, training, batch)


def server() -> Callable[[np.ndarray], Any]:
    tf_convxla.enable()
    return tensorflow_stock.server()
