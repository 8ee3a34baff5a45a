"""The layers of a quantized model. Saved models hold them, so they only gain arguments."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_convxla import _export, _fused, _stock
from tf_convxla._geometry import Geometry
from tf_convxla._library import ops

_register = keras.saving.register_keras_serializable("tf_convxla")
tf.no_gradient("ConvxlaQuantized")
tf.no_gradient("ConvxlaQuantizedMaxPool")
tf.no_gradient("ConvxlaUnpack")
_ALIGNMENT = 64  # Of the op ConvxlaUnpack.


@_register
class QuantizedWeights(keras.layers.Layer):
    """Gives the weights of other layers, whatever its input, as views of one variable.

    TensorFlow spends microseconds on each variable in each call, which for a light network is as
    long as the arithmetic takes.
    """

    def __init__(
        self, shapes: Sequence[Sequence[int]], dtypes: Sequence[str], **keywords: Any
    ) -> None:
        super().__init__(**{"dtype": "float32", **keywords, "trainable": False}, autocast=False)
        self.supports_jit = False
        self.shapes, self.dtypes = [tuple(shape) for shape in shapes], list(dtypes)
        sizes = (math.prod(s) * np.dtype(t).itemsize for s, t in zip(shapes, dtypes, strict=True))
        self._starts = [0, *itertools.accumulate(size + -size % _ALIGNMENT for size in sizes)]
        self.packed = self.add_weight(
            name="packed",
            shape=self._starts[-1:],
            dtype="int8",
            initializer="zeros",
            trainable=False,
        )
        self.built = True

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray], name: str) -> QuantizedWeights:
        layer = cls([x.shape for x in arrays], [x.dtype.name for x in arrays], name=name)
        packed = np.zeros(layer.packed.shape, np.int8)
        for array, start in zip(arrays, layer._starts, strict=False):
            packed[start : start + array.nbytes] = array.ravel().view(np.int8)
        layer.packed.assign(packed)
        return layer

    def call(self, _: Any) -> list[tf.Tensor]:
        packed = tf.convert_to_tensor(self.packed)
        if not _export.is_active():
            return list(ops.convxla_unpack(packed, list(self.dtypes), list(self.shapes)))
        tensors = []
        for shape, dtype, start in zip(self.shapes, self.dtypes, self._starts, strict=False):
            width = np.dtype(dtype).itemsize
            own = tf.reshape(packed[start : start + math.prod(shape) * width], [-1, width])
            tensors.append(tf.reshape(tf.bitcast(own, dtype), shape))
        return tensors

    def get_config(self) -> dict[str, Any]:
        own = {"shapes": [list(shape) for shape in self.shapes], "dtypes": list(self.dtypes)}
        return {**super().get_config(), **own}


class _Int8Layer(keras.layers.Layer):
    def __init__(self, geometry: Sequence[Any] | None, **keywords: Any) -> None:
        super().__init__(**{"dtype": "float32", **keywords, "trainable": False}, autocast=False)
        self.supports_jit = False  # Its ops have kernels only for the CPU.
        self._fields = tuple(geometry or Geometry((1,), (1,), "VALID"))

    @property
    def geometry(self) -> Geometry:
        return Geometry._make(f if isinstance(f, str | bool) else tuple(f) for f in self._fields)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "geometry": list(self.geometry)}


@_register
class Quantized(_Int8Layer):
    """out_scale * activation(scale * x + bias + side_scale * side_input) + out_offset

    x is the input, or its convolution if there is a filter. An int8 result is rounded, and
    saturates. `numbers` are attributes of the op ConvxlaQuantized. Unless it `has_weights`, each
    call is given them: the filter if there is one, the scale and the bias. A matrix is one image.
    If it `flattens`, the result has one pixel, whose dimensions are dropped.
    """

    def __init__(
        self,
        filter_shape: Sequence[int] | None,
        geometry: Sequence[Any] | None,
        channels: int,
        out_dtype: str,
        numbers: dict[str, Any],
        float_filter: bool = False,
        has_weights: bool = True,
        flattens: bool = False,
        **keywords: Any,
    ) -> None:
        super().__init__(geometry, **keywords)
        self.filter_shape, self.channels = filter_shape and tuple(filter_shape), channels
        self.out_dtype, self.numbers, self.float_filter = out_dtype, dict(numbers), float_filter
        self.flattens = flattens
        if has_weights:
            if filter_shape:
                self._add("filter", tuple(filter_shape), "float32" if float_filter else "int8")
            self._add("scale", (channels,), "float32")
            self._add("bias", (channels,), "float32")
        self.built = True

    def _add(self, name: str, shape: tuple[int, ...], dtype: str) -> Any:
        return self.add_weight(
            name=name, shape=shape, dtype=dtype, initializer="zeros", trainable=False
        )

    def call(self, x: Any, side_input: Any = None, weights: Any = None) -> tf.Tensor:
        given = [x] if side_input is None else [x, side_input]
        x, *sides = (y if y.dtype == tf.int8 else tf.cast(y, tf.float32) for y in given)
        *filters, scale, bias = weights or map(tf.convert_to_tensor, self.weights)
        is_matrix = bool(filters) and x.shape.rank == 2
        if is_matrix:
            x, *sides = (tf.expand_dims(matrix, 0) for matrix in (x, *sides))
        if _export.is_active():
            y = self._in_floats(x, filters, scale, bias, *sides)
        else:
            attributes = {"out_type": self.out_dtype, **self.numbers, **self.geometry._asdict()}
            y = ops.convxla_quantized(x, filters, scale, bias, sides, **attributes)
        if self.flattens:
            return tf.squeeze(y, list(range(1, y.shape.rank - 1)))
        return tf.squeeze(y, 0) if is_matrix else y

    def _in_floats(
        self, x: Any, filters: Sequence[Any], scale: Any, bias: Any, side_input: Any = None
    ) -> tf.Tensor:
        numbers, x = self.numbers, tf.cast(x, tf.float32)
        if filters:
            filter, padding = tf.cast(filters[0], tf.float32), numbers["padding_value"]
            totals = tf.reduce_sum(tf.reshape(filter, [-1, self.channels]), 0)
            x = _stock.forward(x - padding, filter, self.geometry) + padding * totals
        x = x * scale + bias
        if side_input is not None:
            x += tf.cast(side_input, tf.float32) * numbers["side_scale"]
        x = _fused.activate(x, numbers["activation"], numbers["negative_slope"])
        x = x * numbers["out_scale"] + numbers["out_offset"]
        if self.out_dtype == "int8":
            x = tf.cast(tf.clip_by_value(tf.round(x), -128, 127), tf.int8)
        return x

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "filter_shape": self.filter_shape and list(self.filter_shape),
            "channels": self.channels,
            "out_dtype": self.out_dtype,
            "numbers": dict(self.numbers),
            "float_filter": self.float_filter,
            "has_weights": bool(self.weights),
            "flattens": self.flattens,
        }


@_register
class QuantizedMaxPooling2D(_Int8Layer):
    """Explicit padding takes part, with `padding_value`."""

    def __init__(
        self, window: Sequence[int], geometry: Sequence[Any], padding_value: int, **keywords: Any
    ) -> None:
        super().__init__(geometry, **keywords)
        self.window, self.padding_value = tuple(window), padding_value

    def call(self, x: Any) -> tf.Tensor:
        geometry = self.geometry
        is_explicit = geometry.padding == "EXPLICIT"
        if not _export.is_active():
            padding = self.padding_value if is_explicit else -128
            return ops.convxla_quantized_max_pool(
                x, window=list(self.window), padding_value=padding, **geometry._asdict()
            )
        x = tf.cast(x, tf.float32)
        if is_explicit:
            x = tf.pad(x, [(0, 0), *geometry.pairs(), (0, 0)], constant_values=self.padding_value)
        mode = "VALID" if is_explicit else geometry.padding
        return tf.cast(tf.nn.max_pool2d(x, self.window, geometry.strides, mode), tf.int8)

    def get_config(self) -> dict[str, Any]:
        own = {"window": list(self.window), "padding_value": self.padding_value}
        return {**super().get_config(), **own}
