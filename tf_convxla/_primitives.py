"""The three convolutions on a Geometry: our ops, or stock ones under stock_ops()."""

from __future__ import annotations

import functools
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core
from tensorflow.python.framework.ops import raise_from_not_ok_status

from tf_convxla import _export, _stock
from tf_convxla._geometry import Geometry
from tf_convxla._library import ops

_WRAPPERS = {
    "ConvxlaConv": ops.convxla_conv,
    "ConvxlaConvBackpropInput": ops.convxla_conv_backprop_input,
    "ConvxlaConvBackpropFilter": ops.convxla_conv_backprop_filter,
}
_changed_attributes = functools.lru_cache(maxsize=1024)(Geometry.changed_attributes)


def _run(op: str, inputs: tuple[Any, ...], geometry: Geometry, name: str | None) -> tf.Tensor:
    """Eagerly, leaves out the attributes that have their defaults, which the op's generated
    wrapper would pass. Parsing them takes over a quarter of a small convolution's time."""
    if tf.executing_eagerly():
        try:
            return pywrap_tfe.TFE_Py_FastPathExecute(
                context.context(), op, name, *inputs, *_changed_attributes(geometry)
            )
        except core._NotOkStatusException as error:
            raise_from_not_ok_status(error, name)
        except core._FallbackException:
            pass  # An input that is no tensor yet.
    return _WRAPPERS[op](*inputs, *geometry, name=name)


def forward(input: Any, filters: Any, geometry: Geometry, name: str | None = None) -> tf.Tensor:
    if _export.is_active():
        return _stock.forward(input, filters, geometry, name)
    return _run("ConvxlaConv", (input, filters), geometry, name)


@functools.lru_cache(maxsize=1024)
def _eager_sizes(_: context.Context, sizes: tuple[int, ...]) -> tf.Tensor:
    """Making this tensor takes longer than a small convolution."""
    with tf.device("/CPU:0"):
        return tf.constant(sizes)


def _sizes(name: str, sizes: Any) -> tf.Tensor:
    if isinstance(sizes, tf.TensorShape | list | tuple) and sizes and tf.executing_eagerly():
        known = tuple(sizes)
        if all(type(size) is int and 0 <= size < 2**63 for size in known):
            return _eager_sizes(context.context(), known)
    try:
        tensor = tf.convert_to_tensor(sizes)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a vector of integers, got {sizes!r}") from error
    if tensor.dtype not in (tf.int32, tf.int64):
        raise TypeError(f"{name} must be int32 or int64, got {sizes!r}")
    return tensor


def backprop_input(
    input_sizes: Any, filters: Any, out_backprop: Any, geometry: Geometry, name: str | None = None
) -> tf.Tensor:
    sizes = _sizes("input_sizes", input_sizes)
    if _export.is_active():
        return _stock.backprop_input(sizes, filters, out_backprop, geometry, name)
    return _run("ConvxlaConvBackpropInput", (sizes, filters, out_backprop), geometry, name)


def backprop_filter(
    input: Any, filter_sizes: Any, out_backprop: Any, geometry: Geometry, name: str | None = None
) -> tf.Tensor:
    sizes = _sizes("filter_sizes", filter_sizes)
    if _export.is_active():
        return _stock.backprop_filter(input, sizes, out_backprop, geometry, name)
    return _run("ConvxlaConvBackpropFilter", (input, sizes, out_backprop), geometry, name)
