"""Writes the programs of ops/core/program.h."""

from __future__ import annotations

import enum
import math
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from tf_convxla._geometry import Geometry

GRADIENT_HEADS = (
    *("transposed", "dense_input_gradient", "dense_matrix_gradient"),
    *("max_pool_gradient", "average_pool_gradient"),
)
HEADS = ("convolution", "dense", "max_pool", "average_pool", "mean", *GRADIENT_HEADS)
SUMS = ("sum", "average")
DTYPES = {
    "f32": tf.float32,
    "f64": tf.float64,
    "f16": tf.float16,
    "bf16": tf.bfloat16,
    "i32": tf.int32,
    "i8": tf.int8,
    "bool": tf.bool,
}
TYPES = {dtype.as_datatype_enum: name for name, dtype in DTYPES.items()}


class Step(NamedTuple):
    """In a formula its arguments are steps, and in a Program they are positions.

    A formula ends in constants and its node's inputs. Those are called "operand" where steps may
    take their place, and "input" where they must be tensors.
    """

    name: str
    type: str
    arguments: tuple[Any, ...] = ()
    numbers: tuple[Any, ...] = ()


def operand(index: int, type: str) -> Step:
    return Step("operand", type, (), (index,))


def tensor(index: int, type: str) -> Step:
    return Step("input", type, (), (index,))


def apply(name: str, *arguments: Step | float) -> Step:
    """An operation of the type of its last argument that is a step."""
    type = next(step.type for step in reversed(arguments) if isinstance(step, Step))
    steps = (a if isinstance(a, Step) else Step("constant", type, (), (a,)) for a in arguments)
    return Step(name, type, tuple(steps))


class ShapeRule(enum.IntEnum):
    """For an op that does not broadcast. As in ops/core/program.h."""

    SAME = 0
    CHANNELS = 1
    CHANNELS_AFTER_ONES = 2


def exact(formula: Step) -> Step:
    """The same for an op whose operands must all have one shape."""
    arguments = tuple(map(exact, formula.arguments))
    meet = len(arguments) > 1 and all(a.name != "constant" for a in arguments[:2])
    numbers = (int(ShapeRule.SAME),) if meet else formula.numbers
    return formula._replace(arguments=arguments, numbers=numbers)


def by_channel(
    name: str, x: Step, index: int, trailing: int, rule: ShapeRule = ShapeRule.CHANNELS
) -> Step:
    """An operation on x and an input that must have a value for each of its channels.

    So many dimensions come after the channels.
    """
    vector = operand(index, x.type)
    if trailing:
        vector = Step("spread", x.type, (tensor(index, x.type),), (trailing,))
    return Step(name, x.type, (x, vector), (int(rule), trailing))


def cast(step: Step, type: str) -> Step:
    return step if step.type == type else Step("cast", type, (step,))


def sizes(*numbers: int) -> Step:
    return Step("sizes", "i32", (), numbers)


def walk(step: Step) -> Iterator[Step]:
    """The steps of a formula."""
    yield step
    for argument in step.arguments:
        yield from walk(argument)


def numbers_of(geometry: Geometry) -> tuple[int, ...]:
    padding = ("VALID", "SAME", "EXPLICIT").index(geometry.padding)
    flags = (geometry.rank, int(geometry.channels_first), int(geometry.depthwise), padding)
    return (*flags, *geometry.strides, *geometry.dilations, *geometry.explicit_paddings)


class Program:
    """Steps that are equal are one. An activation that is written out becomes a single step."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._positions: dict[Any, int] = {}

    def add(self, step: Step) -> int:
        step = self._as_activation(step) or step
        key = repr(step) if step.name == "constant" else step  # As 0 and -0 are equal.
        if key not in self._positions:
            self._positions[key] = len(self.steps)
            self.steps.append(step)
        return self._positions[key]

    def needed(self, *results: int) -> list[int]:
        needed = set(results)
        for position in range(max(results), -1, -1):
            if position in needed:
                needed.update(self.steps[position].arguments)
        return sorted(needed)

    def write(self, *results: int) -> tuple[str, list[Step]]:
        """The text of the needed steps, and the input steps in the order that it numbers them."""
        positions: dict[int, int] = {}
        lines: list[str] = []
        inputs: list[Step] = []
        for position in self.needed(*results):
            name, type, arguments, numbers = step = self.steps[position]
            if name == "input":
                numbers = (len(inputs),)
                inputs.append(step)
            elif name == "constant":
                numbers = struct.unpack("q", struct.pack("d", *numbers))
            words = (*(positions[a] for a in arguments), ":", *numbers)
            lines.append(f"{name} {type.replace('bool', 'i8')} {' '.join(map(str, words))};")
            positions[position] = len(positions)
        return "".join(lines), inputs

    def _constant(self, position: int) -> float | None:
        step = self.steps[position]
        return float(step.numbers[0]) if step.name == "constant" else None

    def _other(self, position: int, name: str, constant: float) -> int | None:
        """If the step is that operation on the constant, its other argument."""
        step = self.steps[position]
        if step.name == name:
            for x, other in (step.arguments, step.arguments[::-1]):
                if self._is_near(self._constant(other), constant, step.type):
                    return int(x)
        return None

    @staticmethod
    def _is_near(value: float | None, constant: float, type: str) -> bool:
        """Whether it could be the constant, rounded to the type."""
        tolerance = {"f16": 5e-4, "bf16": 4e-3}.get(type, 2e-7)
        return value is not None and math.isclose(value, constant, rel_tol=tolerance)

    def _scaling(self, step: Step) -> tuple[float, int] | None:
        """The step as a constant times another."""
        if step.name == "neg":
            return -1.0, step.arguments[0]
        if step.name == "div" and (divisor := self._constant(step.arguments[1])):
            return 1 / divisor, step.arguments[0]
        if step.name == "mul":
            for x, other in (step.arguments, step.arguments[::-1]):
                if (factor := self._constant(other)) is not None:
                    return factor, x
        return None

    def _multiples(self, position: int) -> dict[int, float]:
        """The steps that it is a multiple of, itself first, each with the factor."""
        multiples = {position: 1.0}
        while len(multiples) < 3 and (scaling := self._scaling(self.steps[position])):
            multiples[scaling[1]] = multiples[position] * scaling[0]
            position = scaling[1]
        return multiples

    def _gates(self, position: int) -> Iterator[tuple[str, int, float]]:
        """Each activation, x and constant such that constant * x * step is that activation of x."""
        gate = self.steps[position]
        if gate.name == "sigmoid":
            # Where nothing has folded it, tf.nn.silu has a factor of 1 there.
            multiples = self._multiples(gate.arguments[0])
            yield from (("silu", x, 1) for x, factor in multiples.items() if factor == 1)
        if gate.name == "relu6" and (x := self._other(gate.arguments[0], "add", 3)) is not None:
            yield "hard_silu", x, 1 / 6
        added = self._other(position, "add", 1)
        curve, name, sign = (gate, "erfc", -1) if added is None else (self.steps[added], "erf", 1)
        if curve.name == name:
            for x, factor in self._multiples(curve.arguments[0]).items():
                if self._is_near(factor, sign * math.sqrt(0.5), gate.type):
                    yield "gelu", x, 0.5

    def _as_activation(self, step: Step) -> Step | None:
        if step.name == "max":
            for x, other in (step.arguments, step.arguments[::-1]):
                if self._constant(other) == 0:
                    return Step("relu", step.type, (x,))
        outer, position = self._scaling(step) or (1.0, None)
        product = step if position is None else self.steps[position]
        if product.name != "mul":
            return None
        for left, right in (product.arguments, product.arguments[::-1]):
            multiples = self._multiples(left)
            for gate, factor in self._multiples(right).items():
                for name, x, constant in self._gates(gate):
                    if self._is_near(outer * factor * multiples.get(x, 0), constant, step.type):
                        return Step(name, step.type, (x,))
        return None
