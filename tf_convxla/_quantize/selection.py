"""Decides which units are int8, and the grids of their values."""

from __future__ import annotations

import collections
import dataclasses
import enum
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_convxla._quantize import accuracy, calibration
from tf_convxla._quantize.arithmetic import conversion, input_grids, layer_for
from tf_convxla._quantize.assembly import Assembly, needed
from tf_convxla._quantize.calibration import Grid
from tf_convxla._quantize.examples import Batch
from tf_convxla._quantize.fragility import fragile_values
from tf_convxla._quantize.network import Network, Value
from tf_convxla._quantize.units import Kind, Unit

# A layer whose own relative error would be larger stays in float.
_MOST_ERROR = 0.1
# A shared grid ruins a value if it gives it such an error, and that many times its own grid's.
_RUINOUS_ERROR, _RUINOUS_RATIO = 0.05, 3


class Reason(enum.Enum):
    """Why a unit that has an int8 form stays in float."""

    OWN_ERROR = "its error would be too large"
    RANGES = "its inputs' ranges are too different to share a scale"
    TOLERANCE = "the model's error would be past the tolerance"


def _families(chosen: Sequence[Unit], values: Iterable[Value]) -> dict[Value, list[Value]]:
    """Values that a move or a maximum connects share a grid."""
    families = {value: [value] for value in values}
    for unit in chosen:
        if not unit.computes:
            members = (m for value in (*unit.inputs, unit.output) for m in families[value])
            family = list(dict.fromkeys(members))
            families.update(dict.fromkeys(family, family))
    return families


@dataclasses.dataclass
class Selection:
    network: Network
    units: Sequence[Unit]
    excluded: dict[Unit, Reason] = dataclasses.field(default_factory=dict)
    fragile: set[Value] = dataclasses.field(default_factory=set)  # They are read in float.
    histograms: dict[Value, np.ndarray] = dataclasses.field(default_factory=dict)
    own_errors: dict[Unit, float] = dataclasses.field(default_factory=dict)
    _known_grids: dict[frozenset[Value], Grid] = dataclasses.field(default_factory=dict)

    def chosen(self) -> list[Unit]:
        """Convolutions, and what can go on from their results in int8."""
        reached: dict[Value, Unit] = {}
        for unit in self.units:
            follows = unit.kind != Kind.OTHER and all(
                value in reached and value not in self.fragile for value in unit.inputs
            )
            if unit not in self.excluded and (unit.kind == Kind.CONVOLUTION or follows):
                reached[unit.output] = unit
        # A move that leads to no int8 layer would only round its values.
        read: set[Value] = set()
        chosen = []
        for unit in reversed(reached.values()):
            if unit.kind != Kind.MOVE or unit.output in read:
                chosen.append(unit)
                read.update(unit.int8_inputs)
        return chosen[::-1]

    def without(self, units: Iterable[Unit], reason: Reason) -> Selection:
        return dataclasses.replace(self, excluded=self.excluded | dict.fromkeys(units, reason))

    def _grid(self, family: Sequence[Value]) -> Grid:
        if (key := frozenset(family)) not in self._known_grids:
            histogram = np.sum([self.histograms[member] for member in family], 0)
            self._known_grids[key] = calibration.grid_for(histogram)
        return self._known_grids[key]

    def grids(self) -> dict[Value, Grid]:
        chosen = self.chosen()
        families = _families(chosen, self.histograms)
        grids = {value: self._grid(family) for value, family in families.items()}
        relu6 = (unit.output for unit in chosen if unit.activation == "relu6")
        for value in (value for value in relu6 if len(families[value]) == 1):
            grids[value] = grids[value]._replace(step=min(grids[value].step, 6 / 255))
        return grids

    def calibrate(self, batches: Sequence[Batch], sample: Sequence[Batch]) -> None:
        """Finds the ranges on the batches, and on the sample what int8 would spoil."""
        chosen = self.chosen()
        values = dict.fromkeys(value for unit in chosen for value in (*unit.inputs, unit.output))
        self.histograms, means = calibration.observe(self.network, batches, values)
        for unit in chosen:
            unit.input_means = means.get(unit.inputs[0])
        self._keep_ranges_apart()
        self._keep_spoilt_units_in_float(sample)
        self._keep_fragile_values_in_float(sample)

    def _keep_ranges_apart(self) -> None:
        for unit in self.units:
            if unit.computes or len(unit.inputs) < 2 or unit not in (chosen := self.chosen()):
                continue
            family = _families(chosen[: chosen.index(unit) + 1], self.histograms)[unit.output]
            shared = self._grid(family)
            for member in family:
                histogram = self.histograms[member]
                error = calibration.rounding_error(histogram, shared)
                if error > _RUINOUS_ERROR and error > _RUINOUS_RATIO * calibration.rounding_error(
                    histogram, self._grid([member])
                ):
                    self.excluded[unit] = Reason.RANGES

    def _each_alone(self, batch: Batch) -> Iterator[tuple[Unit, tf.Tensor, tf.Tensor]]:
        """Each unit that computes, with its result in int8 on exact inputs, and the exact one."""
        grids = self.grids()
        by_output = {unit.output: unit for unit in self.chosen() if unit.computes}
        uses = collections.Counter(value for unit in by_output.values() for value in unit.inputs)
        tensors: dict[Value, Any] = {}
        for value, tensor in self.network.run(batch):
            tensors[value] = tensor
            if unit := by_output.get(value):
                inputs = (
                    tensors[x] if x in unit.float_inputs else conversion(None, grids[x])(tensors[x])
                    for x in unit.inputs
                )
                layer, weights = layer_for(unit, input_grids(unit, grids), None)
                result = keras.activations.get(unit.tail)(layer(*inputs, weights=weights))
                yield unit, result, tensor
                uses.subtract(unit.inputs)
            tensors = {x: held for x, held in tensors.items() if uses[x]}

    def _keep_spoilt_units_in_float(self, sample: Sequence[Batch]) -> None:
        squares: dict[Unit, Any] = collections.defaultdict(float)  # Of the error, and the result.
        for batch in sample:
            for unit, *results in self._each_alone(batch):
                actual, exact = (np.asarray(x, np.float64) for x in results)
                squares[unit] += np.array([np.sum((actual - exact) ** 2), np.sum(exact**2)])
        for unit, (error, size) in squares.items():
            self.own_errors[unit] = float(np.sqrt(error / (size + 1e-60)))
            if not self.own_errors[unit] <= _MOST_ERROR:
                self.excluded[unit] = Reason.OWN_ERROR

    def _keep_fragile_values_in_float(self, sample: Sequence[Batch]) -> None:
        chosen, grids = self.chosen(), self.grids()
        families = _families(chosen, self.histograms)
        read = {x: grids[x] for unit in chosen if unit.computes for x in unit.int8_inputs}
        found = fragile_values(self.network, read, sample)
        self.fragile = {member for value in found for member in families[value]}
        for unit in self.chosen():
            unit.float_inputs |= self.fragile.intersection(unit.inputs)

    def by_harm(self, batch: Batch) -> list[Unit]:
        """The int8 units, from the one that by itself moves the model's outputs most."""
        network, grids, chosen = self.network, self.grids(), self.chosen()
        exact = network.results(batch)
        harm: dict[Unit, float] = {}
        bar = keras.utils.Progbar(sum(unit.computes for unit in chosen), unit_name="layer")
        for unit, result, _ in self._each_alone(batch):
            # All readers of a value see it rounded, if one of them needs that.
            changes: dict[Value, Any] = {x: grids[x].rounded for x in unit.int8_inputs}
            changes[unit.output] = lambda exact, result=result: tf.cast(result, exact.dtype)
            harm[unit] = accuracy.largest(
                accuracy.compare([network.results(batch, changes)], [exact])
            )
            bar.add(1)
        return sorted(harm, key=harm.__getitem__, reverse=True)

    def build(self, name: str) -> tuple[keras.Model, list[Unit]]:
        """The new model, and the units that it has."""
        int8 = set(self.chosen())
        kept = needed(self.network, self.units, int8)
        return Assembly(self.network, self.grids()).build(kept, int8, name), kept
