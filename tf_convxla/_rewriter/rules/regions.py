"""Cuts a graph into regions, each of which becomes one node with one result.

A region has element-wise nodes, and a head, such as a convolution, that they follow. Nothing
outside it uses any of its values but the last.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from tf_convxla._rewriter import trial_planning
from tf_convxla._rewriter.graph import Graph, Node, Shape, Value
from tf_convxla._rewriter.program import DTYPES, GRADIENT_HEADS, HEADS, Program, Step, walk
from tf_convxla._rewriter.rules.formulas import MOST_PIECES, formula_of

# It bounds a pass's buffers. A longer chain goes through memory once for so many nodes.
MOST_NODES = 64
# Of all the nodes of a region together. They go into the arguments of one kernel.
MOST_GPU_INPUTS = 32


class Formula:
    def __init__(self, step: Step) -> None:
        self.step = step
        steps = list(walk(step))
        self.head = next((inner for inner in steps if inner.name in HEADS), None)
        self.is_view = step.name in ("concat", "slice")
        self.is_elementwise = self.head is None and not self.is_view
        self.has_row_mean = any(inner.name == "row_mean" for inner in steps)
        # The inputs that another node's steps may stand for.
        self.operands = {inner.numbers[0] for inner in steps if inner.name == "operand"}
        # Its head's.
        self.source = None if self.head is None else self.head.arguments[0].numbers[0]


@dataclasses.dataclass(eq=False)
class Region:
    root: Node
    nodes: list[Node]  # From the root backwards. Without views, which regions may share.
    head: Node | None = None
    program: Program = dataclasses.field(default_factory=Program)
    values: dict[Value, int] = dataclasses.field(default_factory=dict)  # Positions in the program.


def is_smaller(shape: Shape, other: Shape) -> bool:
    """Whether it is known to be broadcast to the other."""
    if shape is None or other is None:
        return False
    sizes = (1,) * (len(other) - len(shape)) + shape
    return any(size == 1 != wanted for size, wanted in zip(sizes[::-1], other[::-1], strict=False))


def is_full(region: Region, node: Node) -> bool:
    """Whether it has no room for the node."""
    if node.device_type == "GPU":
        return sum(len(other.inputs) for other in (node, *region.nodes)) > MOST_GPU_INPUTS
    return len(region.nodes) >= MOST_NODES


class Regions:
    def __init__(
        self,
        graph: Graph,
        weights: Collection[Node],
        compiled: bool,
        trains: bool,
        devices: Collection[str],
    ) -> None:
        """If the graph trains, what needs no convolution, matrix or pooling is left to sweeps."""
        self._graph, self._weights, self._compiled, self._trains = graph, weights, compiled, trains
        self.formulas: dict[Node, Formula] = {}
        self._depths: dict[Node, tuple[int, int]] = {}  # The most heads up to it, and its position.
        self._per_row: set[Node] = set()  # Means of rows, and what is computed from those.
        for position, node in enumerate(graph.nodes):
            self._survey(position, node, node.device_type in devices)
        self.of: dict[Node, Region] = {}
        self.written: dict[Region, Node] = {}
        self._passes_on: dict[Node, bool] = {}
        # The first round finds the values that are shared, which no region can reach back across.
        for _ in range(2):
            self._group(self._anchors())
        self._views = self._choose_views()

    def _survey(self, position: int, node: Node, may_fuse: bool) -> None:
        step = node.formula
        if may_fuse and node not in self._weights:
            step = formula_of(node, self._weights, self._compiled, self._trains)
        depth = max((self._depths.get(value.node, (0,))[0] for value in node.inputs), default=0)
        if step is not None:
            formula = self.formulas[node] = Formula(step)
            depth += formula.head is not None
            follows_mean = any(value.node in self._per_row for value in node.inputs)
            if step.name == "row_mean" or (follows_mean and node.shape and node.shape[-1] == 1):
                self._per_row.add(node)
        self._depths[node] = depth, position

    def _sole_region(self, node: Node) -> Region | None:
        """The one region that uses the node, if that is only for element-wise steps."""
        regions = {self.of.get(user) for user in node.users}
        region = regions.pop() if len(regions) == 1 else None
        if (
            region is None
            or node.is_awaited
            or node in self._weights
            or (self._trains and self.formulas[node].step.name in GRADIENT_HEADS)
            or node.device != region.root.device
        ):
            return None
        for user in node.users:
            formula = self.formulas[user]
            uses = {index for index, value in enumerate(user.inputs) if value.node is node}
            if not formula.is_elementwise or not uses <= formula.operands:
                return None
        return region

    def _is_broadcast(self, node: Node, user: Node) -> bool:
        """If so, its user's region would compute each of its elements many times."""
        if node in self._per_row and node.shape and user.shape:
            return is_smaller(node.shape[:-1], user.shape[:-1])
        return is_smaller(node.shape, user.shape)

    def _anchors(self) -> dict[Node, Node]:
        """For each node the head that it should follow: the latest that it can."""
        anchors: dict[Node, Node] = {}
        for node, formula in self.formulas.items():
            if formula.head is not None:
                anchors[node] = node
            elif formula.is_elementwise:
                heads = [
                    anchors[producer]
                    for producer, _ in node.inputs
                    if producer in anchors
                    and self._passes_on.get(producer, True)
                    and not self._is_broadcast(producer, node)
                ]
                if heads:
                    anchors[node] = max(heads, key=self._depths.__getitem__)
        return anchors

    def _joins(self, node: Node, region: Region, anchors: dict[Node, Node]) -> bool:
        root, formula = region.root, self.formulas[node]
        if is_full(region, node) or self._is_broadcast(node, root):
            return False
        if formula.has_row_mean and (node.inputs[0].shape or ())[-1:] != (root.shape or ())[-1:]:
            return False
        # XLA rounds what follows an int8 convolution in a way of its own.
        if self._compiled and formula.head and formula.head.type == "i32":
            return False
        return anchors.get(node) in (None, anchors.get(root))

    def _group(self, anchors: dict[Node, Node]) -> None:
        self.of = {}
        for node, formula in reversed(self.formulas.items()):
            if formula.is_view:
                continue
            region = self._sole_region(node)
            self._passes_on[node] = region is not None
            if region is None or not self._joins(node, region, anchors):
                if formula.step.name == "row_mean":
                    continue
                region = Region(node, [])
            self.of[node] = region
            region.nodes.append(node)
            if formula.head is not None:
                region.head = node

    def _choose_views(self) -> set[Node]:
        """The concats and splits that their users read in place. Other concats become regions."""
        pieces: dict[Node, int] = {}
        for node, formula in self.formulas.items():
            if formula.step.name == "concat":
                counts = (pieces.get(value.node, 1) for value in node.inputs[:-1])
                pieces[node] = sum(count if count <= MOST_PIECES else 1 for count in counts)
        views: set[Node] = set()
        for node, formula in reversed(self.formulas.items()):
            if not formula.is_view:
                continue
            fits, copies = not node.is_awaited and pieces.get(node, 1) <= MOST_PIECES, 0
            for user in set(node.users):
                uses = [index for index, value in enumerate(user.inputs) if value.node is node]
                fits &= (user in self.of or user in views) and user.device == node.device
                fits = fits and self.formulas[user].operands.issuperset(uses)
                copies += fits and self.formulas[user].source in uses
            # A head reads a copy of a view.
            if fits and node.users and copies <= node.get("num_split", 1):
                views.add(node)
            elif node in pieces:
                self.of[node] = Region(node, [node])
        return views

    def _may_be_in_sequence(self, node: Node) -> bool:
        if self._compiled or self._trains or node.device_type != "CPU":
            return False
        source = node.inputs[self.formulas[node].source or 0].node
        return any(other in self.formulas for other in (source, *node.users))

    def _pays(self, region: Region) -> bool:
        nodes = region.nodes
        if any(v.node in self._views for n in nodes for v in n.inputs):
            return True
        count = sum(self.formulas[node].step.name != "operand" for node in nodes)
        if region.root.device_type == "GPU" and not region.head:
            # Each different region is compiled, and a training step has dozens.
            saves_launches = count >= 2 and not self._compiled and not self._trains
            return saves_launches or any(node.formula for node in nodes)
        if self._trains and not region.head and region.root not in self._weights:
            return any(self.formulas[n].is_view or self.formulas[n].has_row_mean for n in nodes)
        if any(node.formula for node in nodes):
            return True
        if region.head:
            is_bare = len(nodes) == 1 and region.root.op.startswith("Convxla")
            return not is_bare or self._may_be_in_sequence(region.root)
        return not self._compiled and count >= (1 if len(region.root.shape or ()) >= 3 else 2)

    def _write(self, region: Region) -> None:
        program, values = region.program, region.values
        taken = list(region.nodes)

        def add(node: Node, step: Step, output: int = 0) -> int:
            if step.name == "operand":
                return read(node.inputs[step.numbers[0]], step.type)
            if step.name == "input":
                return program.add(step._replace(numbers=(node.inputs[step.numbers[0]],)))
            if step.name == "slice":
                step = step._replace(numbers=(step.numbers[0], output, *step.numbers[1:]))
            return program.add(step._replace(arguments=tuple(add(node, a) for a in step.arguments)))

        def read(value: Value, type: str) -> int:
            if value not in values:
                if value.node in self._views:
                    taken.append(value.node)
                    values[value] = add(value.node, self.formulas[value.node].step, value.output)
                elif type != "bool" and (scalar := value.scalar()) is not None:
                    values[value] = program.add(Step("constant", type, (), (scalar,)))
                else:
                    values[value] = program.add(Step("input", type, (), (value,)))
            return values[value]

        for node in reversed(region.nodes):
            values[Value(node)] = add(node, self.formulas[node].step)
        result = values[Value(region.root)]
        text, inputs = program.write(result)
        # A constant's control inputs put the node in its loop frame and branch.
        taken += [value.node for node in taken for value in node.inputs if value.node.op == "Const"]
        # Profiles and errors then name the convolution.
        name = (region.head or region.root).name
        fused = self._graph.add(
            region.root,
            name,
            "ConvxlaRegion",
            [step.numbers[0] for step in inputs],
            taken,
            program=text,
            Tin=[DTYPES[step.type] for step in inputs],
            out_type=DTYPES[program.steps[result].type],
            _XlaCompile=False,  # XLA's clustering would not ask what is in it.
        )
        trial_planning.check(self._graph, fused, inputs)
        self._graph.replace(region.root, fused)
        self.written[region] = fused

    def write(self) -> None:
        for region in dict.fromkeys(self.of.values()):
            if self._pays(region):
                self._write(region)
