"""Gradients. The three convolutions are each other's, so higher orders stay among them."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import tensorflow as tf

from tf_convxla import _fused
from tf_convxla._geometry import Geometry
from tf_convxla._primitives import backprop_filter, backprop_input, forward
from tf_convxla._shapes import along_channels, shape_of


def _wanted(op: Any, index: int) -> bool:
    """An eager tape says which gradients nobody asked for. A graph prunes those later."""
    return index not in (getattr(op, "skip_input_indices", None) or ())


def _operand_gradients(op: Any, gradient: tf.Tensor) -> list[Any]:
    input, filters, geometry = op.inputs[0], op.inputs[1], Geometry.of(op).unpinned()
    return [
        backprop_input(shape_of(input), filters, gradient, geometry) if _wanted(op, 0) else None,
        backprop_filter(input, shape_of(filters), gradient, geometry) if _wanted(op, 1) else None,
    ]


@tf.RegisterGradient("ConvxlaConv")
def _forward_gradient(op: Any, gradient: tf.Tensor) -> list[Any]:
    return _operand_gradients(op, gradient)


@tf.RegisterGradient("ConvxlaConvBackpropInput")
def _backprop_input_gradient(op: Any, gradient: tf.Tensor) -> list[Any]:
    _, filters, output = op.inputs
    geometry = Geometry.of(op).unpinned()
    return [
        None,
        backprop_filter(gradient, shape_of(filters), output, geometry) if _wanted(op, 1) else None,
        forward(gradient, filters, geometry) if _wanted(op, 2) else None,
    ]


@tf.RegisterGradient("ConvxlaConvBackpropFilter")
def _backprop_filter_gradient(op: Any, gradient: tf.Tensor) -> list[Any]:
    input, _, output = op.inputs
    geometry = Geometry.of(op).unpinned()
    return [
        backprop_input(shape_of(input), gradient, output, geometry) if _wanted(op, 0) else None,
        None,
        forward(input, gradient, geometry) if _wanted(op, 2) else None,
    ]


def _silu_slope(x: tf.Tensor) -> tf.Tensor:
    gate = tf.sigmoid(x)
    return gate * (1 + x * (1 - gate))


def _gelu_slope(x: tf.Tensor) -> tf.Tensor:
    density = tf.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return 0.5 * tf.math.erfc(-math.sqrt(0.5) * x) + x * density


def _hard_silu_slope(x: tf.Tensor) -> tf.Tensor:
    return (tf.nn.relu6(x + 3) + tf.raw_ops.Relu6Grad(gradients=x, features=x + 3)) / 6


# These are not monotonic, so their slopes need the convolution to be run again.
SLOPES_FROM_INPUT = {"silu": _silu_slope, "gelu": _gelu_slope, "hard_silu": _hard_silu_slope}
_GRADIENTS_FROM_OUTPUT = {
    "none": lambda gradient, _: gradient,
    "relu": lambda gradient, y: tf.raw_ops.ReluGrad(gradients=gradient, features=y),
    "relu6": lambda gradient, y: tf.raw_ops.Relu6Grad(gradients=gradient, features=y),
    "elu": lambda gradient, y: tf.raw_ops.EluGrad(gradients=gradient, outputs=y),
    "sigmoid": lambda gradient, y: tf.raw_ops.SigmoidGrad(y=y, dy=gradient),
    "tanh": lambda gradient, y: tf.raw_ops.TanhGrad(y=y, dy=gradient),
}


def _before_activation(op: Any, epilogue: _fused.Epilogue, gradient: tf.Tensor) -> tf.Tensor:
    def activation_input() -> tf.Tensor:
        linear = dataclasses.replace(epilogue, activation="none")
        return _fused.run(op.inputs[0], op.inputs[1], Geometry.of(op), linear)

    if epilogue.activation in SLOPES_FROM_INPUT:
        wide = tf.cast(activation_input(), _fused.vector_type(gradient.dtype))
        return gradient * tf.cast(SLOPES_FROM_INPUT[epilogue.activation](wide), gradient.dtype)
    if epilogue.activation == "leaky_relu":
        # With a negative slope, the output no longer tells the sign.
        signed = activation_input() if epilogue.negative_slope < 0 else op.outputs[0]
        return tf.where(signed > 0, gradient, gradient * epilogue.negative_slope)
    return _GRADIENTS_FROM_OUTPUT[epilogue.activation](gradient, op.outputs[0])


@tf.RegisterGradient("ConvxlaFusedConv")
def _fused_gradient(op: Any, gradient: tf.Tensor) -> list[Any]:
    epilogue, geometry = _fused.Epilogue.of(op, op.inputs), Geometry.of(op).unpinned()
    if epilogue.out_type.is_integer:
        return [None] * len(op.inputs)
    input, filters = op.inputs[0], op.inputs[1]
    gradient = _before_activation(op, epilogue, gradient)
    wide = _fused.vector_type(input.dtype)

    def per_channel(x: tf.Tensor) -> tf.Tensor:
        x = tf.cast(x, wide)
        if geometry.channels_first:
            x = tf.reduce_sum(x, list(range(-geometry.rank, 0)))
        return tf.raw_ops.BiasAddGrad(out_backprop=x)

    scaled = gradient if epilogue.conv_scale == 1 else gradient * epilogue.conv_scale
    rest: list[Any] = []
    if epilogue.channel_scale is not None:
        if _wanted(op, 2):
            sums = _fused.run(input, filters, geometry, _fused.Epilogue(epilogue.out_type))
            rest.append(per_channel(tf.cast(scaled, wide) * tf.cast(sums, wide)))
        else:
            rest.append(None)
        scaled *= along_channels(tf.cast(epilogue.channel_scale, scaled.dtype), geometry)
    if epilogue.bias is not None:
        rest.append(per_channel(gradient))
    if epilogue.side_input is not None:
        side = gradient if epilogue.side_input_scale == 1 else gradient * epilogue.side_input_scale
        if epilogue.side_input.dtype.is_integer:
            rest.append(None)
        else:
            rest.append(
                side
                if epilogue.side_scale is None
                else side * tf.cast(epilogue.side_scale, side.dtype)
            )
        if epilogue.side_scale is not None:
            rest.append(tf.reduce_sum(tf.cast(side, wide) * tf.cast(epilogue.side_input, wide)))
    operands = [None, None] if input.dtype.is_integer else _operand_gradients(op, scaled)
    return operands + rest
