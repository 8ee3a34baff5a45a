"""The layers of a quantized model. Saved models hold them, so they only gain arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_convxla import _export, _fused, _primitives, _stock
from tf_convxla._geometry import Geometry
from tf_convxla._library import ops

_register = keras.saving.register_keras_serializable("tf_convxla")
tf.no_gradient("ConvxlaQuantized")
tf.no_gradient("ConvxlaQuantizedMaxPool")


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
    saturates. `numbers` are attributes of the op ConvxlaQuantized.
    """

    def __init__(
        self,
        filter_shape: Sequence[int] | None,
        geometry: Sequence[Any] | None,
        channels: int,
        out_dtype: str,
        numbers: dict[str, Any],
        float_filter: bool = False,
        **keywords: Any,
    ) -> None:
        super().__init__(geometry, **keywords)
        self.out_dtype, self.numbers, self.float_filter = out_dtype, dict(numbers), float_filter
        filter_dtype = "float32" if float_filter else "int8"
        self.filter: Any = filter_shape and self._add("filter", tuple(filter_shape), filter_dtype)
        self.scale = self._add("scale", (channels,), "float32")
        self.bias = self._add("bias", (channels,), "float32")
        self.built = True

    def _add(self, name: str, shape: tuple[int, ...], dtype: str) -> Any:
        return self.add_weight(
            name=name, shape=shape, dtype=dtype, initializer="zeros", trainable=False
        )

    def call(self, x: Any, side_input: Any = None) -> tf.Tensor:
        x = x if x.dtype == tf.int8 else tf.cast(x, tf.float32)
        filters = [] if self.filter is None else [tf.convert_to_tensor(self.filter)]
        if self.float_filter:
            x = _primitives.forward(x, filters.pop(), self.geometry)
        if _export.is_active():
            return self._in_floats(x, filters, side_input)
        return ops.convxla_quantized(
            *(x, filters, self.scale, self.bias, [] if side_input is None else [side_input]),
            out_type=self.out_dtype,
            **self.numbers,
            **self.geometry._asdict(),
        )

    def _in_floats(self, x: tf.Tensor, filters: list[tf.Tensor], side_input: Any) -> tf.Tensor:
        numbers, x = self.numbers, tf.cast(x, tf.float32)
        if filters:
            filter, padding = tf.cast(filters[0], tf.float32), numbers["padding_value"]
            totals = tf.reduce_sum(tf.reshape(filter, [-1, self.scale.shape[0]]), 0)
            x = _stock.forward(x - padding, filter, self.geometry) + padding * totals
        x = x * self.scale + self.bias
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
            "filter_shape": None if self.filter is None else list(self.filter.shape),
            "channels": self.scale.shape[0],
            "out_dtype": self.out_dtype,
            "numbers": dict(self.numbers),
            "float_filter": self.float_filter,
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
