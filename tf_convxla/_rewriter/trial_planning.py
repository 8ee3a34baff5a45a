"""Asks the engine whether it can plan a group, while that can still be left to TensorFlow."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Sequence

import numpy as np

from tf_convxla._library import hooks
from tf_convxla._rewriter.graph import Graph, Node, Shape, Value
from tf_convxla._rewriter.program import Step

# For sizes that are unknown. The first suits any window, and the second broadcasts with anything.
_STAND_INS = (64, 1)


class _Outcome(enum.IntEnum):
    PLANNED = 0
    SHAPES_DO_NOT_FIT = 1
    REFUSED = 2


def _shape_of(value: Value, type: str) -> Shape:
    """As a program takes it: sizes are given by their values."""
    if type != "i32":
        return value.shape
    known = value.constant()
    return None if known is None else tuple(known.ravel().tolist())


def _plan(node: Node, shapes: Sequence[Sequence[int]]) -> tuple[_Outcome, str]:
    flat = np.array([n for shape in shapes for n in (len(shape), *shape)], np.int64)
    results, reason = np.array(node.get("results", []), np.int32), ctypes.c_char_p()
    outcome = hooks.convxla_try_planning(
        *(node.attr["program"].s, ctypes.c_void_p(flat.ctypes.data), len(shapes)),
        *(ctypes.c_void_p(results.ctypes.data), len(results)),
        *(node.device_type == "GPU", ctypes.byref(reason)),
    )
    return _Outcome(outcome), (reason.value or b"").decode(errors="replace")


def check(graph: Graph, node: Node, inputs: Sequence[Step]) -> None:
    """Adds a new node with a program to `graph.unplannable`, if it is.

    `inputs` are the program's input steps, each with a value that has its shape. Where made-up
    sizes do not fit one another, nothing is known, and the node stays.
    """
    shapes = [_shape_of(step.numbers[0], step.type) for step in inputs]
    is_image = [step.type != "i32" for step in inputs]
    is_known = all(
        shape is not None and not (image and -1 in shape)
        for shape, image in zip(shapes, is_image, strict=True)
    )
    for size in _STAND_INS:
        made_up = [
            [size if n < 0 and image else n for n in shape or ()]
            for shape, image in zip(shapes, is_image, strict=True)
        ]
        outcome, reason = _plan(node, made_up)
        if outcome != _Outcome.SHAPES_DO_NOT_FIT or is_known:
            break
    else:
        return
    if outcome != _Outcome.PLANNED:
        graph.unplannable.append((node.origins, reason))
