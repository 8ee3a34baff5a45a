"""Makes it cheap to call a tf.function again on tensors of the same shapes.

In every call TensorFlow binds the arguments to the signature several times over, builds their type
and looks up its trace. A model has meanwhile pushed that code out of the caches, so it takes some
tenths of a millisecond. Here the trace is remembered by the arguments' shapes and types.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import (
    function_context,
    function_type_utils,
    tracing_compilation,
)
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function
from tensorflow.python.framework.ops import EagerTensor

_MOST_SHAPES = 128  # For each function.
_stock_call = Function._call


def _same(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


class _Trace:
    def __init__(self, concrete: Any) -> None:
        self._concrete = weakref.ref(concrete)
        self._captured = list(concrete._captured_inputs)

    def concrete(self) -> Any:
        """None if its captures have been replaced."""
        concrete = self._concrete()
        return concrete if concrete and _same(concrete._captured_inputs, self._captured) else None


def _trace_for(function: Any, arguments: Sequence[Any]) -> _Trace | None:
    """The one that has just run, if every call with the same key would run it in the same way."""
    defaults = function._default_values.values()
    is_constant = (x is None or type(x) in (bool, int, float, str) for x in defaults)
    is_plain = (x.dtype not in (tf.resource, tf.variant) for x in arguments)
    if not all(is_constant) or not all(is_plain) or function._function_captures.by_ref_external:
        return None
    if function._created_variables:
        options = function._no_variable_creation_config
    else:
        options = function._variable_creation_config
    bound = function_type_utils.canonicalize_function_inputs(
        arguments, {}, function._function_type, function._default_values, function._is_pure
    )
    concrete = tracing_compilation.trace_function(bound.args, bound.kwargs, options)
    signature = concrete.function_type
    inputs = signature.unpack_inputs(signature.bind(*bound.args, **bound.kwargs))
    as_given = _same(inputs, arguments) and _same(
        concrete.captured_inputs, concrete._captured_inputs
    )
    return _Trace(concrete) if as_given else None


_traces: weakref.WeakKeyDictionary[Any, dict[Hashable, _Trace | None]] = weakref.WeakKeyDictionary()


def _call(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if keywords or not all(type(x) is EagerTensor for x in arguments) or not tf.executing_eagerly():
        return _stock_call(self, *arguments, **keywords)
    # A new trace may fit better than the one that was found.
    count = len(self._function_cache)
    types = ((x._datatype_enum(), x._shape_tuple()) for x in arguments)
    key = (count, function_context.make_function_context(), *types)
    known = _traces.setdefault(self, {})
    if (trace := known.get(key)) and (concrete := trace.concrete()):
        return concrete._call_flat(list(arguments), concrete._captured_inputs)
    result = _stock_call(self, *arguments)
    if key not in known and len(self._function_cache) == count:
        if len(known) >= _MOST_SHAPES:
            known.clear()
        known[key] = _trace_for(self, arguments)
    return result


def switch(enabled: bool) -> None:
    Function._call = _call if enabled else _stock_call
