"""One node for a graph's variable reads, and for all that is computed from weights alone."""

from __future__ import annotations

import tensorflow as tf

from tf_convxla._rewriter.graph import Graph, Node, Value
from tf_convxla._rewriter.program import SUMS, Step, walk

# Each has one output, of type T unless it says otherwise, which is hardly larger than its inputs.
# TensorFlow's own kernels run them, so any attribute is harmless.
_OPS = {
    *("Identity", "Reshape", "ExpandDims", "Squeeze", "Transpose", "ReverseV2", "StridedSlice"),
    *("ConcatV2", "Pad", "Cast", "Sum", "Mean", "ConvxlaRegion", "_UnaryOpsComposition"),
    *("Add", "AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum"),
    *("Neg", "Abs", "Square", "Sqrt", "Rsqrt", "Reciprocal", "Exp", "Sigmoid", "Softplus", "Tanh"),
}
_SOURCES = ("Const", "_Arg", "VarHandleOp", "ConvxlaUnbundle", "NoOp", "Identity")
_TYPE_ATTRIBUTES = {
    "Const": "dtype",
    "ReadVariableOp": "dtype",
    "Cast": "DstT",
    "ConvxlaRegion": "out_type",
}


def _dtype(node: Node) -> tf.DType:
    if node.op == "VarHandleOp":
        return tf.resource
    return tf.as_dtype(node.get(_TYPE_ATTRIBUTES.get(node.op, "T")))


def _has_sum(formula: Step) -> bool:
    return any(step.name in SUMS for step in walk(formula))


def _source(value: Value) -> Value:
    """A variable is read straight from its bundle."""
    return value.node.inputs[0] if value.node.op == "ConvxlaUnbundle" else value


def find(graph: Graph) -> set[Node]:
    """Those that wait for nothing that has an effect or is conditional, and so can go first."""
    sources: set[Node] = set()
    weights: set[Node] = set()
    # A variable that the graph may write is in training.
    written = {x for node in graph.nodes if node.op != "ReadVariableOp" for x in node.inputs}
    for node in graph.nodes:
        producers = [value.node for value in node.inputs]
        if node.op in _SOURCES and sources.issuperset((*producers, *node.controls)):
            sources.add(node)
        elif node.device_type == "CPU" and all(c in sources or c in weights for c in node.controls):
            if node.op == "ReadVariableOp":
                fits = producers[0] in sources and node.inputs[0] not in written
                fits &= _dtype(node).is_numeric and node.may_be_taken("dtype")
            else:
                # A batch norm's statistics are formulas that only sweeps can compute.
                fits = node.op in _OPS and not (node.formula and _has_sum(node.formula))
                fits = fits and all(
                    p in weights or (p.op == "Const" and p in sources) for p in producers
                )
            alike = (*producers, *(c for c in node.controls if c in weights))
            if fits and all(other.device == node.device for other in alike):
                weights.add(node)
    return weights


def _gather(graph: Graph, nodes: list[Node]) -> None:
    members = set(nodes)
    given = [value for node in nodes for value in node.inputs if value.node not in members]
    inputs = list(dict.fromkeys(map(_source, given)))
    numbers = {value: number for number, value in enumerate(inputs)}
    serialized: list[bytes] = []
    for node in nodes:
        if node.op == "Identity":
            numbers[Value(node)] = numbers[node.inputs[0]]
            continue
        definition = tf.compat.v1.NodeDef()
        definition.CopyFrom(node.definition)
        definition.input[:] = [str(numbers[_source(value)]) for value in node.inputs]
        if node.inputs[0].node.op == "ConvxlaUnbundle":
            definition.attr["_member"].i = node.inputs[0].output
        numbers[Value(node)] = len(inputs) + len(serialized)
        serialized.append(definition.SerializeToString())
    outputs = [node for node in nodes if not members.issuperset(node.users)]
    if not outputs or len(nodes) < 2:
        return
    gathered = graph.add(
        nodes[0],
        graph.new_name("convxla_weights"),
        "ConvxlaWeights",
        inputs,
        Tin=[_dtype(value.node) for value in inputs],
        Tout=[_dtype(node) for node in outputs],
        nodes=serialized,
        outputs=[numbers[Value(node)] for node in outputs],
    )
    gathered.shapes = [node.shape for node in outputs]
    for index, node in enumerate(outputs):
        graph.redirect(Value(node), Value(gathered, index))
    for node in nodes:
        graph.hand_over(node, gathered)


def gather(graph: Graph, weights: set[Node]) -> None:
    devices: dict[str, list[Node]] = {}
    for node in graph.nodes:
        if node in weights:
            devices.setdefault(node.device, []).append(node)
    for nodes in devices.values():
        _gather(graph, nodes)
