"""The fused convolution."""

from __future__ import annotations

import dataclasses
import numbers
from typing import Any

import numpy as np
import tensorflow as tf

from tf_convxla import _export, _stock
from tf_convxla._geometry import Geometry, Padding, Sizes, parse
from tf_convxla._library import ops
from tf_convxla._shapes import along_channels, sizes_of

ACTIVATIONS = ("relu", "relu6", "leaky_relu", "elu", "silu", "gelu", "hard_silu", "sigmoid", "tanh")
_ROUNDINGS = ("nearest_even", "truncate")
_FLOATS = (tf.float32, tf.float64, tf.float16, tf.bfloat16)
_OPTIONAL = {
    "channel_scale": "num_channel_scales",
    "bias": "num_biases",
    "side_input": "num_side_inputs",
    "side_scale": "num_side_scales",
}


@dataclasses.dataclass
class Epilogue:
    """What follows the convolution in a ConvxlaFusedConv, which is the activation of

        conv_scale * channel_scale * conv + side_input_scale * side_scale * side_input + bias

    The first four are tensors or None; all but the side input are in `vector_type`.
    """

    out_type: tf.DType
    channel_scale: Any = None
    bias: Any = None
    side_input: Any = None
    side_scale: Any = None
    conv_scale: float = 1.0
    side_input_scale: float = 1.0
    activation: str = "none"
    negative_slope: float = 0.2
    rounding: str = "nearest_even"

    @classmethod
    def of(cls, op: Any, inputs: Any) -> Epilogue:
        """That of a ConvxlaFusedConv, with `inputs` for the op's."""
        rest = iter(list(inputs)[2:])
        tensors: dict[str, Any] = {
            name: next(rest) for name, count in _OPTIONAL.items() if op.get_attr(count)
        }
        return cls(
            op.get_attr("out_type"),
            **tensors,
            conv_scale=op.get_attr("conv_scale"),
            side_input_scale=op.get_attr("side_input_scale"),
            activation=tf.compat.as_str(op.get_attr("activation")),
            negative_slope=op.get_attr("negative_slope") + op.get_attr("negative_slope_remainder"),
            rounding=tf.compat.as_str(op.get_attr("rounding")),
        )

    def tensors(self) -> list[Any]:
        return [getattr(self, name) for name in _OPTIONAL]


def vector_type(dtype: tf.DType) -> tf.DType:
    return tf.float64 if dtype == tf.float64 else tf.float32


def activate(x: tf.Tensor, activation: str, negative_slope: float) -> tf.Tensor:
    """With stock ops."""
    if activation == "leaky_relu":
        return tf.nn.leaky_relu(x, negative_slope)
    if activation == "hard_silu":
        return x * tf.nn.relu6(x + 3) / 6
    return x if activation == "none" else getattr(tf.nn, activation)(x)


def _with_stock_ops(
    input: tf.Tensor, filters: tf.Tensor, geometry: Geometry, epilogue: Epilogue
) -> tf.Tensor:
    if input.dtype == tf.int8:
        sums = _stock.forward(tf.cast(input, tf.int32), tf.cast(filters, tf.int32), geometry)
        x = tf.cast(sums, tf.float64 if epilogue.out_type == tf.int32 else tf.float32)
    else:
        x = _stock.forward(input, filters, geometry)
    if epilogue.channel_scale is not None:
        x *= along_channels(
            tf.cast(epilogue.conv_scale * epilogue.channel_scale, x.dtype), geometry
        )
    elif epilogue.conv_scale != 1:
        x *= epilogue.conv_scale
    if epilogue.side_input is not None:
        side = tf.cast(epilogue.side_input, x.dtype)
        if epilogue.side_scale is not None:
            side *= tf.cast(epilogue.side_scale, x.dtype)
        x += side if epilogue.side_input_scale == 1 else epilogue.side_input_scale * side
    if epilogue.bias is not None:
        x += along_channels(tf.cast(epilogue.bias, x.dtype), geometry)
    x = activate(x, epilogue.activation, epilogue.negative_slope)
    if epilogue.out_type.is_integer:
        x = tf.round(x) if epilogue.rounding == "nearest_even" else x
        x = tf.clip_by_value(x, epilogue.out_type.min, epilogue.out_type.max)
    return tf.cast(x, epilogue.out_type)


def run(
    input: tf.Tensor,
    filters: tf.Tensor,
    geometry: Geometry,
    epilogue: Epilogue,
    name: str | None = None,
) -> tf.Tensor:
    if _export.is_active():
        return tf.identity(_with_stock_ops(input, filters, geometry, epilogue), name)
    lists = [[] if tensor is None else [tensor] for tensor in epilogue.tensors()]
    slope = float(np.float32(epilogue.negative_slope))
    return ops.convxla_fused_conv(
        input,
        filters,
        *lists,
        out_type=epilogue.out_type,
        conv_scale=epilogue.conv_scale,
        side_input_scale=epilogue.side_input_scale,
        activation=epilogue.activation,
        negative_slope=slope,
        negative_slope_remainder=epilogue.negative_slope - slope,
        rounding=epilogue.rounding,
        name=name,
        **geometry._asdict(),
    )


def _tensor(name: str, value: Any, allowed: tuple[tf.DType, ...], input: tf.Tensor) -> tf.Tensor:
    """Plain numbers and lists take the first allowed type; what has a type must have one such."""
    tensor = tf.convert_to_tensor(value, dtype_hint=None if hasattr(value, "dtype") else allowed[0])
    if tensor.dtype not in allowed:
        names = " or ".join(dict.fromkeys(dtype.name for dtype in allowed))
        raise TypeError(
            f"{name} must be {names} for a {input.dtype.name} input, got {tensor.dtype.name}"
        )
    return tensor


def fuse(
    input: Any,
    filters: Any,
    geometry: Geometry,
    name: str | None = None,
    *,
    bias: Any = None,
    side_input: Any = None,
    conv_scale: Any = 1.0,
    side_input_scale: Any = 1.0,
    activation: str | None = None,
    negative_slope: float = 0.2,
    out_dtype: Any = None,
    rounding: str = "nearest_even",
) -> tf.Tensor:
    """`fused_conv2d` on a Geometry."""
    input = tf.convert_to_tensor(input)
    quantized = input.dtype == tf.int8
    if input.dtype not in _FLOATS and not quantized:
        raise TypeError(f"input must be a float type or int8, got {input.dtype.name}")
    filters = _tensor("filters", filters, (input.dtype,), input)
    if activation is not None and activation not in ACTIVATIONS:
        raise ValueError(f"activation must be None or one of {ACTIVATIONS}, got {activation!r}")
    if rounding not in _ROUNDINGS:
        raise ValueError(f"rounding must be one of {_ROUNDINGS}, got {rounding!r}")
    out_types = (tf.float32, tf.int8, tf.int32) if quantized else (input.dtype,)
    out_type = out_types[0] if out_dtype is None else tf.as_dtype(out_dtype)
    if out_type not in out_types:
        names = " or ".join(dtype.name for dtype in out_types)
        raise TypeError(
            f"out_dtype must be {names} for a {input.dtype.name} input, got {out_type.name}"
        )

    epilogue = Epilogue(
        out_type,
        activation=activation or "none",
        negative_slope=float(negative_slope),
        rounding=rounding,
    )
    wide = vector_type(input.dtype)

    def widened(what: str, value: Any) -> tf.Tensor:
        number = float(value) if isinstance(value, numbers.Real) else value
        return tf.cast(
            _tensor(what, number, (wide,) if quantized else (wide, input.dtype), input), wide
        )

    def is_attribute(value: Any) -> bool:
        # Attributes are float32.
        return isinstance(value, numbers.Real) and (wide == tf.float32 or value == 1)

    if bias is not None:
        epilogue.bias = widened("bias", bias)
    if is_attribute(conv_scale):
        epilogue.conv_scale = float(conv_scale)
    else:
        epilogue.channel_scale = widened("conv_scale", conv_scale)
        if epilogue.channel_scale.shape.rank in (0, None):
            *_, depth, channels = sizes_of(tf.ensure_shape(filters, [None] * (geometry.rank + 2)))
            count = depth * channels if geometry.depthwise else channels
            epilogue.channel_scale = tf.broadcast_to(epilogue.channel_scale, [count])
    if side_input is not None:
        epilogue.side_input = _tensor(
            "side_input", side_input, (tf.float32, tf.int8) if quantized else (input.dtype,), input
        )
        if is_attribute(side_input_scale):
            epilogue.side_input_scale = float(side_input_scale)
        else:
            epilogue.side_scale = widened("side_input_scale", side_input_scale)
    return run(input, filters, geometry, epilogue, name)


def fused_conv2d(
    input: Any,
    filters: Any,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = "NHWC",
    dilations: Sizes = None,
    name: str | None = None,
    *,
    bias: Any = None,
    side_input: Any = None,
    conv_scale: Any = 1.0,
    side_input_scale: Any = 1.0,
    activation: str | None = None,
    negative_slope: float = 0.2,
    out_dtype: Any = None,
    rounding: str = "nearest_even",
    algorithm: str | None = None,
) -> tf.Tensor:
    """`activation(conv_scale * conv2d(input, filters) + side_input_scale * side_input + bias)`.

    With NHWC, our kernels apply all of it as they write the result. int8 operands are accumulated
    exactly in int32.

    Args:
        input: As in `conv2d`, of a float type or int8.
        filters: As in `conv2d`, of the input's type.
        strides: As in `conv2d`.
        padding: As in `conv2d`.
        data_format: As in `conv2d`.
        dilations: As in `conv2d`.
        name: The op's name.
        bias: One value for each output channel, in float32 or the input's float type.
        side_input: A tensor of the output's shape and the input's type; for int8, int8 or float32.
        conv_scale: A number, a scalar tensor, or one value for each output channel.
        side_input_scale: A number or a scalar tensor.
        activation: None, `"relu"`, `"relu6"`, `"leaky_relu"`, `"elu"`, `"silu"`, `"gelu"` (the
            exact one), `"hard_silu"`, `"sigmoid"` or `"tanh"`. NaN stays NaN.
        negative_slope: That of `"leaky_relu"`.
        out_dtype: For int8 input: float32 (the default), or int8 or int32, which saturate.
        rounding: For an integer result: `"nearest_even"` or `"truncate"`.
        algorithm: As in `conv2d`.
    """
    return fuse(
        input,
        filters,
        parse(2, strides, padding, data_format, dilations, algorithm),
        name,
        bias=bias,
        side_input=side_input,
        conv_scale=conv_scale,
        side_input_scale=side_input_scale,
        activation=activation,
        negative_slope=negative_slope,
        out_dtype=out_dtype,
        rounding=rounding,
    )
