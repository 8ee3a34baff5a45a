"""explain(): what enable() does to a function."""

from __future__ import annotations

import dataclasses
from typing import Any

import tensorflow as tf

from tf_convxla._rewriter import switch
from tf_convxla._rewriter.driver import Finding, Rewriter
from tf_convxla._table import render


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """Prints as a table. Each of `convolutions` has name, op, rewritten, fused and reason."""

    convolutions: tuple[Finding, ...]

    def __repr__(self) -> str:
        if not self.convolutions:
            return "There are no stock convolutions."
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


def explain(function: Any, *args: Any, **kwargs: Any) -> Explanation:
    """Says what `enable()` rewrites and fuses in a function, and why it leaves anything alone.

    Nothing is run, and `enable()` need not be on.

    Args:
        function: A Keras model, `tf.function`, concrete function or plain callable.
        *args: Its arguments, as tensors or `tf.TensorSpec`s.
        **kwargs: Its keyword arguments.
    """
    if not isinstance(function, tf.types.experimental.ConcreteFunction):
        if not hasattr(function, "get_concrete_function"):
            model = function
            function = tf.function(lambda *args, **kwargs: model(*args, **kwargs))
        function = function.get_concrete_function(*args, **kwargs)
    definition = function.graph.as_graph_def()
    for index, output in enumerate(function.graph.outputs):
        definition.node.add(name=f"_output_{index}", op="_Retval", input=[output.name])
    rewriter = Rewriter(definition, switch.placement())
    rewriter.run(fetches_are_known=True)
    return Explanation(tuple(rewriter.findings))
