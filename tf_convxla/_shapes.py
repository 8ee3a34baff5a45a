"""Shapes that are constants as far as they are known."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tensorflow.python.framework import tensor_util

from tf_convxla._geometry import Geometry


def sizes_of(tensor: tf.Tensor) -> list[Any]:
    """Each size as an int, or else as a tensor. The rank must be known."""
    static = tensor.shape.as_list()
    if None not in static:
        return list(static)
    dynamic = tf.shape(tensor)
    return [dynamic[i] if size is None else size for i, size in enumerate(static)]


def shape_of(tensor: tf.Tensor) -> Any:
    return tensor.shape.as_list() if tensor.shape.is_fully_defined() else tf.shape(tensor)


def full_input_sizes(
    sizes: tf.Tensor, filters: tf.Tensor, output: tf.Tensor, geometry: Geometry
) -> list[Any]:
    """An input gradient's shape, also if `sizes` has only the spatial ones."""
    count = sizes.shape[0] or output.shape.rank
    known = tensor_util.constant_value_as_shape(sizes).with_rank(count).as_list()
    given = [tf.cast(sizes[i], tf.int32) if size is None else size for i, size in enumerate(known)]
    if len(given) != geometry.rank:
        return list(given)
    batch, depth = sizes_of(output)[: -1 - geometry.rank], sizes_of(filters)[-2]
    return [*batch, depth, *given] if geometry.channels_first else [*batch, *given, depth]


def along_channels(vector: tf.Tensor, geometry: Geometry) -> tf.Tensor:
    """The vector in a shape that broadcasts against an image."""
    return tf.reshape(vector, [-1] + [1] * geometry.rank) if geometry.channels_first else vector
