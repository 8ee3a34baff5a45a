"""This package: its own ops for layers, and enable() for models."""

import functools
from collections.abc import Callable

import tf_convxla
from benchmarks.peers import Prepared, tensorflow_stock

layer = functools.partial(tensorflow_stock.prepare, tf_convxla)


def last_algorithm() -> str:
    return tf_convxla.autotune.results()[-1].algorithm


def model(name: str, training: bool, batch: int) -> Prepared:
    tf_convxla.enable()
    return tensorflow_stock.model(name, training, batch)


def server() -> Callable[[], None]:
    tf_convxla.enable()
    return tensorflow_stock.server()
