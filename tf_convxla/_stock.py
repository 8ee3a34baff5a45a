"""The three convolutions in terms of the stock ops, as far as those run on a CPU and in TFLite.

That means channels last, one batch dimension, two or three spatial dimensions, and for the most
part no groups or dilation.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_convxla._geometry import Geometry
from tf_convxla._shapes import full_input_sizes, sizes_of


def _to_plain(image: tf.Tensor, geometry: Geometry) -> tf.Tensor:
    sizes, rank = sizes_of(image), geometry.rank
    if len(sizes) > rank + 2:
        image = tf.reshape(image, [-1, *sizes[-1 - rank :]])
    if geometry.channels_first:
        image = tf.transpose(image, [0, *range(2, rank + 2), 1])
    return image[:, tf.newaxis] if rank == 1 else image


def _from_plain(image: tf.Tensor, like: tf.Tensor, geometry: Geometry) -> tf.Tensor:
    rank = geometry.rank
    image = tf.squeeze(image, 1) if rank == 1 else image
    if geometry.channels_first:
        image = tf.transpose(image, [0, rank + 1, *range(1, rank + 1)])
    if like.shape.rank > rank + 2:
        image = tf.reshape(image, sizes_of(like)[: -1 - rank] + sizes_of(image)[1:])
    return image


class _Plain:
    """The geometry for stock ops, to which explicit padding is a separate step."""

    def __init__(self, geometry: Geometry) -> None:
        self.extra = [1] * (geometry.rank == 1)
        self.strides = [1, *self.extra, *geometry.strides, 1]
        self.dilations = [*self.extra, *geometry.dilations]
        self.padding = "SAME" if geometry.padding == "SAME" else "VALID"
        self.pads = [(0, 0)] * (len(self.dilations) - len(geometry.pairs())) + geometry.pairs()
        self.is_3d = geometry.rank == 3
        self.depthwise = geometry.depthwise

    def pad(self, image: tf.Tensor) -> tf.Tensor:
        return tf.pad(image, [(0, 0), *self.pads, (0, 0)]) if any(map(any, self.pads)) else image

    def grouped_sizes(self, filter_sizes: list[Any]) -> list[Any]:
        *taps, depth, channels = filter_sizes
        return [
            *self.extra,
            *taps,
            *((1, depth * channels) if self.depthwise else (depth, channels)),
        ]

    def dilate(self, filters: tf.Tensor) -> tf.Tensor:
        """Writes out the zeros between the taps."""
        for axis, dilation in enumerate(self.dilations):
            if dilation > 1:
                taps = tf.unstack(filters, axis=axis)
                gap = [tf.zeros_like(taps[0])] * (dilation - 1)
                filters = tf.stack([x for tap in taps for x in (tap, *gap)][: -len(gap)], axis)
        return filters


def _by_group(groups: Any, run: Callable[..., tf.Tensor], *operands: tf.Tensor) -> tf.Tensor:
    if not isinstance(groups, int):
        raise ValueError("under stock_ops(), the channel counts must be known when tracing")
    if groups == 1:
        return run(*operands)
    return tf.concat(
        [run(*group) for group in zip(*(tf.split(x, groups, -1) for x in operands), strict=True)],
        -1,
    )


def _tensors(first: Any, second: Any) -> tuple[tf.Tensor, tf.Tensor]:
    first = tf.convert_to_tensor(first)
    return first, tf.convert_to_tensor(second, first.dtype)


def forward(input: Any, filters: Any, geometry: Geometry, name: str | None = None) -> tf.Tensor:
    input, filters = _tensors(input, filters)
    plain = _Plain(geometry)
    image = plain.pad(_to_plain(input, geometry))
    undilated, unstrided = max(geometry.dilations) == 1, max(geometry.strides) == 1
    square = geometry.rank == 2 and len(set(geometry.strides)) == 1
    if geometry.depthwise and square and (undilated or unstrided) and input.dtype.is_floating:
        output = tf.nn.depthwise_conv2d(
            image, filters, plain.strides, plain.padding, dilations=plain.dilations
        )
    else:
        if plain.extra or plain.depthwise:
            filters = tf.reshape(filters, plain.grouped_sizes(sizes_of(filters)))
        if plain.is_3d:
            run = functools.partial(tf.nn.conv3d, strides=plain.strides, padding=plain.padding)
            output = _by_group(
                sizes_of(image)[-1] // sizes_of(filters)[-2], run, image, plain.dilate(filters)
            )
        else:
            output = tf.nn.conv2d(
                image, filters, plain.strides, plain.padding, dilations=plain.dilations
            )
    return tf.identity(_from_plain(output, input, geometry), name)


def backprop_input(
    input_sizes: tf.Tensor, filters: Any, output: Any, geometry: Geometry, name: str | None = None
) -> tf.Tensor:
    output, filters = _tensors(output, filters)
    plain = _Plain(geometry)
    sizes = full_input_sizes(input_sizes, filters, output, geometry)
    depth = sizes.pop(geometry.channel_axis)
    spatial = [*plain.extra, *sizes[-geometry.rank :]]
    padded = [size + low + high for size, (low, high) in zip(spatial, plain.pads, strict=True)]
    batch = functools.reduce(operator.mul, sizes[: -geometry.rank])
    filters = plain.dilate(tf.reshape(filters, plain.grouped_sizes(sizes_of(filters))))
    group_depth = sizes_of(filters)[-2]

    def run(gradient: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        transpose = tf.nn.conv3d_transpose if plain.is_3d else tf.nn.conv2d_transpose
        return transpose(
            gradient, weights, tf.stack([batch, *padded, group_depth]), plain.strides, plain.padding
        )

    image = _by_group(depth // group_depth, run, _to_plain(output, geometry), filters)
    if any(map(any, plain.pads)):
        image = image[(slice(None), *(slice(low, -high or None) for low, high in plain.pads))]
    return tf.identity(_from_plain(image, output, geometry), name)


def backprop_filter(
    input: Any, filter_sizes: tf.Tensor, output: Any, geometry: Geometry, name: str | None = None
) -> tf.Tensor:
    input, output = _tensors(input, output)
    plain = _Plain(geometry)
    if (sizes := tf.get_static_value(filter_sizes)) is None:
        raise ValueError("under stock_ops(), filter_sizes must be known when tracing")
    *taps, depth, _ = plain.grouped_sizes(sizes.tolist())
    windows = [
        (size - 1) * dilation + 1 for size, dilation in zip(taps, plain.dilations, strict=True)
    ]

    def run(image: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
        op = tf.raw_ops.Conv3DBackpropFilterV2 if plain.is_3d else tf.raw_ops.Conv2DBackpropFilter
        return op(
            input=image,
            filter_sizes=[*windows, depth, sizes_of(gradient)[-1]],
            out_backprop=gradient,
            strides=plain.strides,
            padding=plain.padding,
        )

    image = plain.pad(_to_plain(input, geometry))
    dilated = _by_group(sizes_of(image)[-1] // depth, run, image, _to_plain(output, geometry))
    return tf.reshape(
        dilated[tuple(slice(None, None, step) for step in plain.dilations)], sizes, name
    )
