"""tf.vectorized_map and Jacobians, each op as a single convolution.

If the iterations share the filter, they are one more batch dimension. If not, they are groups.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tensorflow.python.ops.parallel_for import pfor

from tf_convxla import _fused, _primitives
from tf_convxla._geometry import Geometry
from tf_convxla._shapes import full_input_sizes, sizes_of


def _merge(stacked: tf.Tensor, axis: int) -> tf.Tensor:
    """Folds the leading dimension into a later one (counted from the end), as its slower part."""
    count, *sizes = sizes_of(stacked)
    order = list(range(1, len(sizes) + 1))
    order.insert(len(sizes) + axis, 0)
    sizes[axis] *= count
    return tf.reshape(tf.transpose(stacked, order), sizes)


def _unmerge(merged: tf.Tensor, axis: int, count: Any) -> tf.Tensor:
    sizes = sizes_of(merged)
    at = len(sizes) + axis
    split = tf.reshape(merged, [*sizes[:at], count, sizes[at] // count, *sizes[at + 1 :]])
    return tf.transpose(split, [at, *range(at), *range(at + 1, len(sizes) + 1)])


def _filter_axis(geometry: Geometry) -> int:
    return -2 if geometry.depthwise else -1


def _stack(call: Any, *indices: int) -> list[tf.Tensor]:
    call.stack_inputs(stack_indices=list(indices))
    return [call.stacked_input(i) for i in indices]


@pfor.RegisterPFor("ConvxlaConv")
def _forward(call: Any) -> Any:
    geometry = Geometry.of(call)
    if not call.input(1).is_stacked:
        return pfor.wrap(
            _primitives.forward(call.stacked_input(0), call.unstacked_input(1), geometry)
        )
    input, filters = _stack(call, 0, 1)
    axis = geometry.channel_axis
    output = _primitives.forward(
        _merge(input, axis), _merge(filters, _filter_axis(geometry)), geometry.unpinned()
    )
    return pfor.wrap(_unmerge(output, axis, sizes_of(input)[0]))


@pfor.RegisterPFor("ConvxlaConvBackpropInput")
def _backprop_input(call: Any) -> Any:
    geometry = Geometry.of(call)
    axis = geometry.channel_axis
    sizes = full_input_sizes(
        call.unstacked_input(0), call.op.inputs[1], call.op.inputs[2], geometry
    )
    (output,) = _stack(call, 2)
    count = sizes_of(output)[0]
    if not call.input(1).is_stacked:
        return pfor.wrap(
            _primitives.backprop_input([count, *sizes], call.unstacked_input(1), output, geometry)
        )
    sizes[axis] *= count
    filters = _merge(call.stacked_input(1), _filter_axis(geometry))
    input = _primitives.backprop_input(sizes, filters, _merge(output, axis), geometry.unpinned())
    return pfor.wrap(_unmerge(input, axis, count))


@pfor.RegisterPFor("ConvxlaConvBackpropFilter")
def _backprop_filter(call: Any) -> Any:
    geometry = Geometry.of(call).unpinned()
    input, output = _stack(call, 0, 2)
    count, axis = sizes_of(input)[0], _filter_axis(geometry)
    sizes = tf.unstack(tf.cast(call.unstacked_input(1), tf.int32), geometry.rank + 2)
    sizes[axis] *= count
    filters = _primitives.backprop_filter(
        _merge(input, geometry.channel_axis), sizes, _merge(output, geometry.channel_axis), geometry
    )
    return pfor.wrap(_unmerge(filters, axis, count))


@pfor.RegisterPFor("ConvxlaFusedConv")
def _fused_forward(call: Any) -> Any:
    geometry = Geometry.of(call)
    axis = geometry.channel_axis
    at = _fused.Epilogue.of(call, range(call.num_inputs))  # Input positions in place of tensors.
    images = [i for i in (0, at.side_input) if i is not None]
    parameters = [i for i in (1, at.channel_scale, at.bias) if i is not None]
    as_groups = any(call.input(i).is_stacked for i in parameters)
    _stack(call, *images, *(parameters if as_groups else ()))
    input, filters, *_ = tensors = [wrapped.t for wrapped in call.inputs]
    epilogue = _fused.Epilogue.of(call, tensors)
    if at.side_scale is not None and call.input(at.side_scale).is_stacked:
        scales = tf.reshape(epilogue.side_scale, [-1] + [1] * (input.shape.rank - 1))
        dtype = tf.float32 if input.dtype.is_integer else input.dtype
        epilogue.side_input = tf.cast(epilogue.side_input, dtype) * tf.cast(scales, dtype)
        epilogue.side_scale = None
    if not as_groups:
        return pfor.wrap(_fused.run(input, filters, geometry, epilogue))
    for name, along in (("channel_scale", -1), ("bias", -1), ("side_input", axis)):
        if getattr(epilogue, name) is not None:
            setattr(epilogue, name, _merge(getattr(epilogue, name), along))
    output = _fused.run(
        _merge(input, axis), _merge(filters, _filter_axis(geometry)), geometry.unpinned(), epilogue
    )
    return pfor.wrap(_unmerge(output, axis, sizes_of(input)[0]))
