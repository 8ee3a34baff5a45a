"""Keras layers that take the arguments and weights of the stock ones.

In addition, `padding` may be explicit: an int, `(height, width)`, or `((top, bottom), (left,
right))`. Strides and a dilation rate may be given together, and `Conv2DTranspose` takes `groups`.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.eager import record

from tf_convxla import _fused, _gradients, _primitives
from tf_convxla._geometry import Geometry, parse
from tf_convxla._shapes import along_channels, sizes_of

__all__ = ["Conv2D", "Conv2DTranspose", "DepthwiseConv2D", "SeparableConv2D"]

_register = keras.saving.register_keras_serializable("tf_convxla")
_FUSED_ACTIVATIONS = {getattr(keras.activations, name): name for name in _fused.ACTIVATIONS}
# Training needs their inputs: for the slope, or for a loss that works on logits.
_APART_IN_TRAINING = {*_gradients.SLOPES_FROM_INPUT, "sigmoid"}


class _Logits:
    """A fused sigmoid's input, computed only if a Keras loss asks for it."""

    def __init__(self, compute: Callable[[], tf.Tensor]) -> None:
        self._compute = compute

    def __tf_tensor__(self, dtype: tf.DType | None = None, name: str | None = None) -> tf.Tensor:
        return tf.convert_to_tensor(self._compute(), dtype, name=name)


def _pair(name: str, value: Any, least: int) -> tuple[int, int]:
    try:
        first, second = map(operator.index, value if hasattr(value, "__len__") else (value, value))
        if min(first, second) >= least:
            return first, second
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{name} must be one or two ints of at least {least}, got {value!r}")


def _explicit_padding(padding: Any) -> tuple[tuple[int, int], ...]:
    axes = padding if hasattr(padding, "__len__") else (padding, padding)
    if len(axes) != 2:
        raise ValueError(
            f"padding must be 'same', 'valid', an int, or given for two axes, got {padding!r}"
        )
    return tuple(_pair("padding", axis, 0) for axis in axes)


class _Convolution(keras.layers.Layer):
    """What the layers share. It comes before the stock layer among a class's bases."""

    padding: Any

    def _initialize(
        self, stock: type, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        """Runs the stock constructor, keeping from it the arguments that it would refuse."""
        bound = inspect.signature(stock).bind(*arguments, **keywords)
        padding = bound.arguments.get("padding", "valid")
        if not isinstance(padding, str):
            bound.arguments["padding"] = "valid"
        dilation_rate = bound.arguments.get("dilation_rate", 1)
        bound.arguments["dilation_rate"] = 1
        stock.__init__(self, *bound.args, **bound.kwargs)  # type: ignore[misc]
        self.dilation_rate = _pair("dilation_rate", dilation_rate, 1)
        if not isinstance(padding, str):
            self.padding = _explicit_padding(padding)

    def _geometry(self, depthwise: bool = False) -> Geometry:
        layout = "NCHW" if self.data_format == "channels_first" else "NHWC"
        return parse(2, self.strides, self.padding, layout, self.dilation_rate, None, depthwise)

    def _convolve(self, inputs: Any, kernel: Any, geometry: Geometry) -> tf.Tensor:
        """With the bias and the activation."""
        activation = _FUSED_ACTIVATIONS.get(self.activation)
        if activation in _APART_IN_TRAINING and record.could_possibly_record():
            activation = None
        bias = tf.convert_to_tensor(self.bias) if self.use_bias else None
        convolve = functools.partial(
            _fused.fuse, inputs, tf.convert_to_tensor(kernel), geometry, bias=bias
        )
        outputs = convolve(activation=activation)
        if activation == "sigmoid":
            outputs._keras_logits = _Logits(convolve)
        return outputs if activation or self.activation is None else self.activation(outputs)

    def _output_channels(self, input_channels: int) -> int:
        return int(self.filters)

    def _output_size(self, size: Any, axis: int, window: int, padded: int) -> Any:
        stride = self.strides[axis]
        return (
            -(-size // stride) if self.padding == "same" else (size + padded - window) // stride + 1
        )

    def _output_sizes(self, input_sizes: Any) -> list[Any]:
        sizes, geometry = list(input_sizes), self._geometry()
        sizes[geometry.channel_axis] = self._output_channels(sizes[geometry.channel_axis])
        for axis, pair in enumerate(geometry.pairs() or [(0, 0)] * 2):
            at = axis - (2 if geometry.channels_first else 3)
            window = (self.kernel_size[axis] - 1) * self.dilation_rate[axis] + 1
            if sizes[at] is not None:
                sizes[at] = self._output_size(sizes[at], axis, window, sum(pair))
        return sizes

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        sizes = tuple(self._output_sizes(input_shape))
        if any(size is not None and size <= 0 for size in sizes[-3:]):
            raise ValueError(
                f"{self.name} would have the output shape {sizes} "
                f"for the input shape {tuple(input_shape)}, "
                f"with kernel_size={self.kernel_size}, dilation_rate={self.dilation_rate}, "
                f"strides={self.strides} and padding={self.padding!r}"
            )
        return sizes


@_register
class Conv2D(_Convolution, keras.layers.Conv2D):
    """`keras.layers.Conv2D` as one fused op."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._initialize(keras.layers.Conv2D, arguments, keywords)

    def convolution_op(self, inputs: Any, kernel: Any) -> tf.Tensor:
        return _primitives.forward(inputs, tf.convert_to_tensor(kernel), self._geometry())

    def call(self, inputs: Any) -> tf.Tensor:
        if type(self).convolution_op is not Conv2D.convolution_op:  # Keras's hook for subclasses.
            return super().call(inputs)
        return self._convolve(inputs, self.kernel, self._geometry())


@_register
class DepthwiseConv2D(_Convolution, keras.layers.DepthwiseConv2D):
    """`keras.layers.DepthwiseConv2D` as one fused op."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._initialize(keras.layers.DepthwiseConv2D, arguments, keywords)

    def _output_channels(self, input_channels: int) -> int:
        return int(input_channels * self.depth_multiplier)

    def call(self, inputs: Any) -> tf.Tensor:
        return self._convolve(inputs, self.kernel, self._geometry(depthwise=True))


@_register
class SeparableConv2D(_Convolution, keras.layers.SeparableConv2D):
    """`keras.layers.SeparableConv2D` as a depthwise op and a fused pointwise one."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._initialize(keras.layers.SeparableConv2D, arguments, keywords)

    def call(self, inputs: Any) -> tf.Tensor:
        geometry = self._geometry(depthwise=True)
        spatial = _primitives.forward(inputs, tf.convert_to_tensor(self.depthwise_kernel), geometry)
        pointwise = Geometry((1, 1), (1, 1), "VALID", channels_first=geometry.channels_first)
        return self._convolve(spatial, self.pointwise_kernel, pointwise)


@_register
class Conv2DTranspose(_Convolution, keras.layers.Conv2DTranspose):
    """`keras.layers.Conv2DTranspose`, with a kernel `[height, width, filters / groups, channels]`.

    Explicit padding is that of the convolution being transposed, so it is cut off the output.
    """

    def __init__(self, *arguments: Any, groups: int = 1, **keywords: Any) -> None:
        self._initialize(keras.layers.Conv2DTranspose, arguments, keywords)
        if groups < 1 or self.filters % groups:
            raise ValueError(
                f"groups must be positive and divide filters={self.filters}, got {groups}"
            )
        self.groups = groups

    def build(self, input_shape: Any) -> None:
        axis = self._geometry().channel_axis
        channels = input_shape[axis]
        if channels % self.groups:
            raise ValueError(f"groups={self.groups} must divide the input's {channels} channels")
        self.input_spec = keras.layers.InputSpec(min_ndim=4, axes={axis: channels})
        self.kernel = self.add_weight(
            name="kernel",
            shape=(*self.kernel_size, self.filters // self.groups, channels),
            initializer=self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
        )
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight(
                name="bias",
                shape=(self.filters,),
                initializer=self.bias_initializer,
                regularizer=self.bias_regularizer,
                constraint=self.bias_constraint,
            )

    def _output_size(self, size: Any, axis: int, window: int, padded: int) -> Any:
        stride = self.strides[axis]
        extra = None if self.output_padding is None else self.output_padding[axis]
        if self.padding == "same":
            return size * stride if extra is None else (size - 1) * stride + window % 2 + extra
        if extra is None:
            extra = max(stride - window, 0) if self.padding == "valid" else 0
        return (size - 1) * stride + window - padded + extra

    def call(self, inputs: Any) -> tf.Tensor:
        geometry = self._geometry()
        sizes = self._output_sizes(sizes_of(inputs))
        outputs = _primitives.backprop_input(
            sizes, tf.convert_to_tensor(self.kernel), inputs, geometry
        )
        if self.use_bias:
            outputs += along_channels(tf.convert_to_tensor(self.bias), geometry)
        return outputs if self.activation is None else self.activation(outputs)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "groups": self.groups,
            "output_padding": self.output_padding,
        }
