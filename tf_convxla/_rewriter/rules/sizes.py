"""Differences of sizes that are constant, though the sizes are known only at run time."""

from __future__ import annotations

import numpy as np

from tf_convxla._rewriter.graph import Value

_DEPTH = 8


class _Trial:
    """Evaluates sums, stacks and slices of small integer tensors. Any other value is made up."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._made_up: dict[Value, np.ndarray] = {}

    def of(self, value: Value, depth: int = _DEPTH) -> np.ndarray:
        node, known = value.node, value.constant()
        if known is not None:
            return known.astype(np.int64)
        if depth > 0 and node.op in ("Add", "AddV2", "Sub", "Pack", "Identity"):
            terms = [self.of(other, depth - 1) for other in node.inputs]
            if node.op == "Pack":
                return np.stack(terms, node.get("axis", 0))
            return np.asarray(terms[0] - terms[1] if node.op == "Sub" else sum(terms))
        if depth > 0 and node.op == "StridedSlice" and node.get("shrink_axis_mask") == 1:
            index, masks = (
                node.inputs[1].constant(),
                ("begin_mask", "ellipsis_mask", "new_axis_mask"),
            )
            if index is not None and index.size == 1 and not any(map(node.get, masks)):
                return np.asarray(self.of(node.inputs[0], depth - 1)[index.item()])
        if value not in self._made_up:
            if value.shape is None or not 0 < np.prod(value.shape) <= 16:
                raise ValueError(f"{node.name} is no small tensor")
            self._made_up[value] = self._random.integers(1 << 40, size=value.shape)
        return self._made_up[value]


def constant_difference(a: Value, b: Value) -> np.ndarray | None:
    """a - b, if that is the same whatever they are computed from."""
    try:
        first, second = (trial.of(a) - trial.of(b) for trial in map(_Trial, range(2)))
    except (ValueError, IndexError):
        return None
    return first if np.array_equal(first, second) else None
