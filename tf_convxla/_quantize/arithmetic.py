"""From a unit in float and the grids of its values to a layer's numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_convxla._quantize.calibration import Grid
from tf_convxla._quantize.layers import Quantized
from tf_convxla._quantize.network import Value
from tf_convxla._quantize.units import Kind, Unit

FLOAT = Grid(1.0, 0)


def _saturates_alike(activation: str, grid: Grid) -> bool:
    """Whether storing on the grid does all that the activation would."""
    if activation == "none":
        return True
    ends_by_six = grid.step * 255 <= 6 * (1 + 1e-6)
    return grid.zero == -128 and (activation == "relu" or (activation == "relu6" and ends_by_six))


def _balanced(whole: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Rounds the closest calls the other way, until the errors down each column cancel."""
    errors = exact - whole
    excess = np.rint(errors.sum(0))
    ranks = np.argsort(np.argsort(-errors * np.sign(excess), 0), 0)
    return np.clip(whole + np.sign(excess) * (ranks < abs(excess)), -127, 127)


def _rounded(filter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[taps, inputs, outputs] as whole numbers, and each output's step.

    Neighbouring pixels are alike and activations mostly positive, so errors that cancel within a
    window, and within an output, hardly show.
    """
    steps = np.where(filter.any((0, 1)), np.abs(filter).max((0, 1)) / 127, 1)
    exact = filter / steps
    whole = _balanced(np.rint(exact), exact)
    flat = (x.reshape(-1, steps.size) for x in (whole, exact))
    return _balanced(*flat).reshape(filter.shape), steps


def _mean_effect(errors: np.ndarray, means: np.ndarray) -> np.ndarray:
    """On each output, of a filter's errors [taps, inputs of a group, outputs]."""
    groups = means.reshape(-1, errors.shape[1])
    return np.einsum("tio,oi->o", errors, groups.repeat(errors.shape[2] // len(groups), 0))


def input_grids(unit: Unit, grids: Mapping[Value, Grid]) -> list[Grid]:
    return [FLOAT if value in unit.float_inputs else grids[value] for value in unit.inputs]


def layer_for(
    unit: Unit,
    inputs: Sequence[Grid],
    output: Grid | None,
    name: str | None = None,
    has_weights: bool = False,
) -> tuple[Quantized, list[np.ndarray]]:
    """The layer, and the weights to call it with, or with `has_weights` to set.

    `inputs` are as from input_grids(). Without an output grid, its result is in float.
    """
    source, side = (*inputs, FLOAT)[:2]
    scale, total, filters = unit.scale * source.step, np.ones(1), []
    lost: Any = 0  # On average, by the filter's rounding. The bias makes up for it.
    if unit.filter is not None and unit.geometry is not None:
        channels = np.prod(unit.filter.shape[-2 if unit.geometry.depthwise else -1 :])
        taps = np.prod(unit.filter.shape[:-2])
        exact = unit.filter.reshape(taps, -1, channels)
        whole, steps = _rounded(exact)
        filters = [whole.reshape(unit.filter.shape).astype(np.int8)]
        if unit.reads_float:
            filters, steps = [unit.filter.astype(np.float32)], np.ones(channels)
        elif unit.input_means is not None:
            lost = unit.scale * _mean_effect(exact - whole * steps, unit.input_means)
        scale, total = scale * steps, whole.sum((0, 1))
    bias = unit.bias + lost - scale * source.zero * total - side.step * side.zero
    activation, side_scale, last = unit.activation, side.step, output or FLOAT
    if output and _saturates_alike(activation, output):
        scale, bias = scale / output.step, bias / output.step + output.zero
        activation, side_scale, last = "none", side_scale / output.step, FLOAT
    numbers = {
        "padding_value": source.zero,
        "side_scale": side_scale,
        "activation": activation,
        "negative_slope": unit.negative_slope,
        "out_scale": 1 / last.step,
        "out_offset": float(last.zero),
    }
    scale, bias = np.broadcast_arrays(scale, bias)
    shape = filters[0].shape if filters else None
    layer = Quantized(
        shape,
        unit.geometry,
        bias.size,
        "int8" if output else "float32",
        numbers,
        unit.reads_float,
        has_weights,
        unit.flattens,
        name=name,
    )
    return layer, [*filters, scale.astype(np.float32), bias.astype(np.float32)]


def conversion(source: Grid | None, target: Grid | None, name: str | None = None) -> Quantized:
    """None stands for float."""
    unit = Unit(Kind.ARITHMETIC, [], [])
    layer, weights = layer_for(unit, [source or FLOAT], target, name, has_weights=True)
    layer.set_weights(weights)
    return layer
