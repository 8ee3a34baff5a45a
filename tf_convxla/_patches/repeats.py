"""Makes it cheap to call a tf.function again on tensors of the same shapes.

In every call TensorFlow binds the arguments to the signature several times over, builds their type
and looks up its trace. A model has meanwhile pushed that code out of the caches, so it takes some
tenths of a millisecond. Here the trace is remembered by the arguments' shapes and types.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import (
    function_context,
    function_type_utils,
    tracing_compilation,
)
from tensorflow.python.framework.ops import EagerTensor

from tf_convxla._patches.patch import Patch

_MOST_SHAPES = 128  # For each function.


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


def _key(function: Any, arguments: Sequence[Any]) -> tuple[Hashable, ...]:
    """It begins with the number of traces, as a new one may fit better than the known one."""
    types = ((x._datatype_enum(), x._shape_tuple()) for x in arguments)
    return len(function._function_cache), function_context.make_function_context(), *types


def _remember(function: Any, arguments: Sequence[Any], key: tuple[Hashable, ...]) -> None:
    known = _traces.setdefault(function, {})
    if key not in known and len(function._function_cache) == key[0]:
        if len(known) >= _MOST_SHAPES:
            known.clear()
        known[key] = _trace_for(function, arguments)


def _call(original: Callable[..., Any], self: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if keywords or not all(type(x) is EagerTensor for x in arguments) or not tf.executing_eagerly():
        return original(self, *arguments, **keywords)
    key = call = None
    try:
        key = _key(self, arguments)
        if (trace := _traces.get(self, {}).get(key)) and (concrete := trace.concrete()):
            call, captured = concrete._call_flat, concrete._captured_inputs
    except Exception as error:
        key = None
        CALL.give_up(error)
    if call:
        return call(list(arguments), captured)
    result = original(self, *arguments)
    try:
        if key:
            _remember(self, arguments, key)
    except Exception as error:
        CALL.give_up(error)
    return result


CALL = Patch(
    "tensorflow.python.eager.polymorphic_function.polymorphic_function",
    "Function._call",
    _call,
    bypasses=True,
)
