"""Takes away what stands between a convolution and the ops after it, and computes nothing."""

from __future__ import annotations

from typing import Any

from tf_convxla._rewriter.graph import Graph, Node, Value
from tf_convxla._rewriter.rules.convolution import STOCK_OPS

_PLAIN_OPS = {*STOCK_OPS, "Const", "ExpandDims", "Identity", "Shape", "ShapeN", "Squeeze"}


def _inline(graph: Graph, call: Node, function: Any) -> None:
    arguments = {a.name: x for a, x in zip(function.signature.input_arg, call.inputs, strict=True)}
    definitions = {definition.name: definition for definition in function.node_def}
    nodes: dict[str, Node] = {}
    # A node with no inputs belongs in the call's loop frame, and in its branch.
    anchor = graph.add(
        call, graph.new_name(f"{call.name}/input"), "Identity", call.inputs[:1], [call]
    )
    anchor.attr["T"].type, anchor.shapes = call.get("Tin")[0], [call.inputs[0].shape]
    anchor.is_spare = True

    def value_of(text: str) -> Value:
        if text in arguments:
            return arguments[text]
        name, _, output = text.split(":")
        definition = definitions[name]
        if definition.op == "Identity" and ":" in definition.input[0]:
            return value_of(definition.input[0])
        if name not in nodes:
            inputs = [value_of(text) for text in definition.input]
            new_name = graph.new_name(f"{call.name}/{name}")
            node = nodes[name] = graph.add(call, new_name, definition.op, inputs, [call])
            for key, attribute in definition.attr.items():
                node.attr[key].CopyFrom(attribute)
            node.controls += [] if inputs else [anchor]
            node.is_spare = True
        return Value(nodes[name], int(output))

    for output, result in enumerate(function.signature.output_arg):
        graph.redirect(Value(call, output), value_of(function.ret[result.name]))


def inline_compiled_convolutions(graph: Graph) -> None:
    """On CPU, Keras puts a grouped convolution in a compiled function, as only XLA can run it."""
    for node in graph.nodes:
        if node.op != "PartitionedCall" or not node.inputs or node.is_awaited:
            continue
        function = graph.functions.get(node.get("f").name)
        if function is None or node.device_type != "CPU" or not node.get("_XlaMustCompile"):
            continue
        if all(
            inner.op in _PLAIN_OPS and not any(text[0] == "^" for text in inner.input)
            for inner in function.node_def
        ):
            _inline(graph, node, function)


def bypass_custom_gradients(graph: Graph) -> None:
    """tf.custom_gradient ties a result to its arguments, as in tf.nn.silu, for the gradient's sake."""
    for node in graph.nodes:
        is_tie = node.op == "IdentityN" and "_gradient_op_type" in node.attr
        if is_tie and not node.controls and not node.is_awaited:
            for output, value in enumerate(node.inputs):
                graph.redirect(Value(node, output), value)
            node.is_spare = True
