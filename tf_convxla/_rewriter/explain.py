"""explain(): what enable() does to a function."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from typing import Any

import keras
import tensorflow as tf

from tf_convxla._library import hooks
from tf_convxla._rewriter import switch
from tf_convxla._rewriter.findings import Finding
from tf_convxla._table import render


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """Prints as a table. Each of `convolutions` has name, op, rewritten, fused and reason."""

    convolutions: tuple[Finding, ...]

    def __repr__(self) -> str:
        if not self.convolutions:
            return "There are no convolutions."
        rows = [
            (
                c.name,
                c.op,
                "tf_convxla" if c.rewritten else "TensorFlow",
                ", ".join(c.fused) or "-",
                c.reason,
            )
            for c in self.convolutions
        ]
        count = sum(c.rewritten for c in self.convolutions)
        table = render(("convolution", "op", "runs on", "fused", "left alone"), rows)
        return f"{table}\n{count} of {len(rows)} convolutions run on tf_convxla."


def input_specs(model: Any) -> Any:
    """Of the argument of a functional or sequential Keras model."""
    inputs = model.inputs[0] if len(model.inputs) == 1 else model.input
    return keras.tree.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), inputs)


def _trace(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A concrete function that has never run, so that TensorFlow has yet to optimise it."""
    if not isinstance(function, tf.types.experimental.ConcreteFunction):
        if isinstance(function, keras.Model) and not args and "inputs" not in kwargs:
            try:
                args = (input_specs(function),)
            except AttributeError as error:
                raise ValueError(
                    f"{function.name} does not know its input's shape; "
                    "give explain() a tensor or a tf.TensorSpec"
                ) from error
        if not hasattr(function, "get_concrete_function"):
            wrapper = tf.function(lambda *args, **kwargs: function(*args, **kwargs))
            return wrapper.get_concrete_function(*args, **kwargs)
        function = function.get_concrete_function(*args, **kwargs)
    captured = function.captured_inputs
    wrapper = tf.function(
        lambda *inputs: function._call_flat(list(inputs), captured), autograph=False
    )
    return wrapper.get_concrete_function(
        *(tf.TensorSpec(x.shape, x.dtype) for x in _arguments(function))
    )


def _arguments(function: Any) -> list[Any]:
    return list(function.inputs[: len(function.inputs) - len(function.captured_inputs)])


def _stand_in(argument: Any) -> Any:
    """It is never read, so it needs no more than the type."""
    if argument.dtype == tf.resource:
        return tf.Variable(0.0).handle
    return (
        tf.raw_ops.OptionalNone() if argument.dtype == tf.variant else tf.zeros([0], argument.dtype)
    )


def explain(function: Any, *args: Any, **kwargs: Any) -> Explanation:
    """Says what `enable()` rewrites and fuses in a function, and why it leaves anything alone.

    TensorFlow prepares the function as for a call, but it is not run. `enable()` need not be on.

    Args:
        function: A Keras model, `tf.function`, concrete function or plain callable.
        *args: Its arguments, as tensors or `tf.TensorSpec`s. A Keras model that knows its input's
            shape needs none.
        **kwargs: Its keyword arguments.
    """
    findings: list[Finding] = []
    callback = switch.callback(findings)
    with tf.init_scope():
        traced = _trace(function, args, kwargs)
        inputs = [*map(_stand_in, _arguments(traced)), *traced.captured_inputs]
        hooks.convxla_set_thread_explainer(callback)
        try:
            with contextlib.suppress(tf.errors.AbortedError):
                traced._inference_function.call_flat(*inputs)
        finally:
            hooks.convxla_set_thread_explainer(None)
    wrapping = re.compile("^(Stateful)?PartitionedCall/")
    return Explanation(
        tuple(dataclasses.replace(f, name=wrapping.sub("", f.name)) for f in findings)
    )
