"""Our own GPU algorithms, with their kernels emulated on the host."""

import ctypes

import engine
import native_support
import numpy as np
import pytest
from epilogues import random_fused
from reference import KINDS, TF32_TOLERANCE, TOLERANCE, Case, assert_close, relative_error


def simulate(text, name, tensors, scalars=(1, 1, 0.2)):
    operands = engine.operands(tensors, scalars)
    return native_support.call("simulate_algorithm", text, name, 64, ctypes.byref(operands))


def results(case, name, seed):
    """For each kind that it takes: its text, the result, the right one and the kernels."""
    tensors, fused = case.tensors(seed), random_fused(case, seed)
    runs = [(fused.text, fused.tensors, fused.scalars, fused.tensors[2], fused.expected)]
    for kind in KINDS:
        given, result = engine.with_result(kind, tensors)
        runs.append((case.text(kind), given, (1, 1, 0.2), result, case.solve(kind, *tensors)))
    for text, given, scalars, result, expected in runs:
        try:
            kernels = simulate(text, name, given, scalars)
        except RuntimeError as error:
            if "refused" not in str(error):
                raise
        else:
            yield text, result, expected, kernels


def random_axis(random, most_size, filter=None, stride=None, dilation=None):
    filter, stride = filter or random.integers(1, 4), stride or random.integers(1, 4)
    dilation, pads = dilation or random.choice([1, 1, 2, 3]), tuple(random.integers(4, size=2))
    least = max((filter - 1) * dilation + 1 - sum(pads), 1)
    return least + random.integers(most_size), filter, stride, dilation, pads


def make_case(random, axes, channels, out_channels, groups, dtype="f32"):
    size, *geometry = zip(*axes, strict=True)
    first = random.random() < 0.2
    return Case(
        random.integers(1, 4), size, channels, out_channels, *geometry, groups, dtype, first
    )


@pytest.mark.parametrize(
    ("name", "dtype", "depths", "height", "across"),
    [
        ("depthwise_4", "f32", (4, 36, 72), 3, (3, 1, 1)),
        ("depthwise_8", "f16", (8, 44), 7, (5, 2, 1)),
        ("depthwise_2", "bf16", (1, 3, 19), 1, (2, 2, 3)),
        ("depthwise_4", "f32", (2, 9), 2, (4, 2, 2)),
    ],
)
def test_depthwise(name, dtype, depths, height, across):
    for seed in range(8):
        random = np.random.default_rng(seed)
        axes = random_axis(random, 14, height), random_axis(random, 22, *across)
        channels = random.choice(depths)
        case = make_case(
            random, axes[height == 1 and seed % 2 :], channels, channels, channels, dtype
        )
        found = list(results(case, name, seed))
        assert len(found) == 4
        for text, result, expected, _ in found:
            assert_close(result, expected, dtype, text)


@pytest.mark.parametrize("split", ["", "_split1"])
@pytest.mark.parametrize(
    ("tile", "dtype", "in_depths", "out_depths"),
    [
        ("64x64", "f32", (36, 68), (40, 72)),
        ("128x64", "f32", (35, 66), (36, 68)),
        ("128x128", "f32", (68,), (67, 130)),
        ("64x32", "f32", (1, 3, 37), (2, 33)),
        ("64x64", "f16", (40, 72), (40, 80)),
        ("128x64", "bf16", (38, 66), (36, 68)),
        ("128x128", "f16", (67,), (72, 136)),
        ("64x32", "bf16", (4, 36), (3, 33)),
    ],
)
def test_implicit_gemm(tile, dtype, in_depths, out_depths, split):
    kinds = set()
    for seed in range(3):
        random = np.random.default_rng(seed)
        groups = 1 + (seed % 3 == 2)
        depths = (groups * random.choice(choices) for choices in (in_depths, out_depths))
        axes = (
            [random_axis(random, 8), random_axis(random, 10)]
            if seed
            else [(9 if dtype == "f32" else 13, 3, 1, 1, (1, 2))] * 2
        )
        case = make_case(random, axes, *depths, groups, dtype)
        for text, result, expected, kernels in results(case, f"implicit_{tile}{split}", seed):
            assert relative_error(result, expected) < max(TF32_TOLERANCE, TOLERANCE[dtype]), text
            assert any("SumParts" in kernel for kernel in kernels) == bool(split)
            kinds.add(text.partition(",")[0])
    assert len(kinds) == 4


def test_implicit_gemm_rounds_without_bias_and_keeps_whole_numbers():
    case = Case.square(1, 6, 64, 64)
    x, w, y = map(np.abs, case.tensors())
    simulate(case.text("forward"), "implicit_64x64", [x, w, y])
    assert abs(np.mean(y / case.solve("forward", x, w, y)) - 1) < 5e-5
    x, w = np.round(x * 500).clip(0, 2047), np.round(w)
    simulate(case.text("forward"), "implicit_64x64", [x, w, y])
    assert np.array_equal(y, case.solve("forward", x, w, y))
