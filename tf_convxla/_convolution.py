"""The public convolutions. Their positional arguments are those of tf.nn."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tf_convxla import _primitives
from tf_convxla._geometry import Padding, Sizes, parse


def conv2d(
    input: Any,
    filters: Any,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = "NHWC",
    dilations: Sizes = None,
    name: str | None = None,
    *,
    algorithm: str | None = None,
) -> tf.Tensor:
    """A 2-D convolution, as `tf.nn.conv2d`.

    Args:
        input: `[batch..., height, width, channels]`, or with the channels before the height for
            NCHW. float32, float64, float16, bfloat16 or int32.
        filters: `[height, width, channels / groups, out_channels]`, which implies the groups.
        strides: An int, or a list of 1, 2 or 4.
        padding: `"SAME"`, `"VALID"`, or a `[low, high]` pair for each dimension.
        data_format: `"NHWC"` or `"NCHW"`.
        dilations: Like `strides`, and allowed together with them.
        name: The op's name.
        algorithm: Pins an algorithm. If it does not take the problem, the error says why.
    """
    geometry = parse(2, strides, padding, data_format, dilations, algorithm)
    return _primitives.forward(input, filters, geometry, name)


def conv2d_backprop_input(
    input_sizes: Any,
    filters: Any,
    out_backprop: Any,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = "NHWC",
    dilations: Sizes = None,
    name: str | None = None,
    *,
    algorithm: str | None = None,
) -> tf.Tensor:
    """The gradient of `conv2d` for an input of shape (or height and width) `input_sizes`."""
    geometry = parse(2, strides, padding, data_format, dilations, algorithm)
    return _primitives.backprop_input(input_sizes, filters, out_backprop, geometry, name)


def conv2d_backprop_filter(
    input: Any,
    filter_sizes: Any,
    out_backprop: Any,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = "NHWC",
    dilations: Sizes = None,
    name: str | None = None,
    *,
    algorithm: str | None = None,
) -> tf.Tensor:
    """The gradient of `conv2d` for its filters, whose shape is `filter_sizes`."""
    geometry = parse(2, strides, padding, data_format, dilations, algorithm)
    return _primitives.backprop_filter(input, filter_sizes, out_backprop, geometry, name)


def conv2d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Sizes,
    padding: Padding = "SAME",
    data_format: str | None = "NHWC",
    dilations: Sizes = None,
    name: str | None = None,
    *,
    algorithm: str | None = None,
) -> tf.Tensor:
    """As `tf.nn.conv2d_transpose`; filters: `[height, width, out_channels / groups, channels]`."""
    return conv2d_backprop_input(
        output_shape,
        filters,
        input,
        strides,
        padding,
        data_format,
        dilations,
        name,
        algorithm=algorithm,
    )


def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = None,
    dilations: Sizes = None,
    name: str | None = None,
    *,
    algorithm: str | None = None,
) -> tf.Tensor:
    """As `tf.nn.depthwise_conv2d`, with a filter `[height, width, channels, multiplier]`."""
    geometry = parse(2, strides, padding, data_format, dilations, algorithm, depthwise=True)
    return _primitives.forward(input, filter, geometry, name)


def conv1d(
    input: Any,
    filters: Any,
    stride: Sizes,
    padding: Padding,
    data_format: str | None = "NWC",
    dilations: Sizes = None,
    name: str | None = None,
    *,
    algorithm: str | None = None,
) -> tf.Tensor:
    """As `tf.nn.conv1d`, with all that `conv2d` adds."""
    geometry = parse(1, stride, padding, data_format, dilations, algorithm)
    return _primitives.forward(input, filters, geometry, name)


def conv3d(
    input: Any,
    filters: Any,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = "NDHWC",
    dilations: Sizes = None,
    name: str | None = None,
    *,
    algorithm: str | None = None,
) -> tf.Tensor:
    """As `tf.nn.conv3d`, with all that `conv2d` adds."""
    geometry = parse(3, strides, padding, data_format, dilations, algorithm)
    return _primitives.forward(input, filters, geometry, name)
