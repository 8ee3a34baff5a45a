"""Stock TensorFlow with jit_compile=True."""

import functools

from benchmarks.peers import tensorflow_stock

layer = functools.partial(tensorflow_stock.layer, jit_compile=True)
model = functools.partial(tensorflow_stock.model, jit_compile=True)
