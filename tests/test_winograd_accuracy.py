"""What lies outside an output's window must not show in it: fill values, a future, a mask."""

import dataclasses
import json

import engine
import keras
import numpy as np
import pytest
import tensorflow as tf
from calls import MODES, with_gradients
from reference import KINDS, Case, assert_close

import tf_convxla
from tf_convxla import autotune

CASES = [
    Case.square(2, 17, 20, 24),
    Case.square(1, 19, 6, 70, filter=5, pad=0),
    Case.square(1, 22, 8, 1, filter=4, stride=2, pad=0),
    Case.square(1, 21, 16, 16, dilation=2, groups=2),
    Case.square(1, 16, 16, 16, dtype="bf16"),
    Case(2, (60,), 16, 32, (3,), (1,), (1,), ((1, 1),)),
    Case(1, (70,), 16, 16, (13,), (1,), (1,), ((0, 0),)),  # Its last piece has taps to spare.
    Case(1, (81,), 5, 3, (9,), (2,), (1,), ((4, 3),)),
    Case(1, (6, 12, 13), 8, 16, (3, 3, 3), (1, 1, 1), (1, 1, 1), ((1, 1),) * 3),
]
FILLS = [-9999, 1e20, 9.97e36]


def transforms(case, kind):
    """Those that take it if they are pinned."""
    names = [
        candidate["name"]
        for candidate in engine.candidates(case.text(kind))
        if candidate["name"].startswith("winograd")
        and "causal" in (candidate["failure"] or "causal")
    ]
    assert names
    return names


def holes(shape):
    """At every offset within a tile, and at the far edge, in one channel or in all."""
    for start in (*range(2, 10), -2):
        box = (0, *(slice(start % size, start % size + 2) for size in shape[1:-1]))
        yield (*box, slice(None) if start % 2 else 0)


def reach(case, kind, index, hole):
    """Which results have some of the hole in their windows."""
    tensors = [np.ones(shape) for shape in case.shapes]
    tensors[index][...] = 0
    tensors[index][hole] = 1
    return case.solve(kind, *tensors) > 0


@pytest.mark.parametrize(("kind", "index"), [("forward", 0), ("backward_input", 2)])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.text("forward"))
def test_fill_values_stay_in_their_windows(instruction_set, case, kind, index):
    clean = case.tensors()
    expected = case.solve(kind, *clean)
    limit = np.abs(expected).max() * (2e-4 if case.dtype == "f32" else 5e-3)
    for number, hole in enumerate(holes(case.shapes[index])):
        tensors = [tensor.copy() for tensor in clean]
        tensors[index][hole] = fill = FILLS[number % 3]
        clear = ~reach(case, kind, index, hole)
        for name in transforms(case, kind):
            result = engine.run(case, kind, tensors, algorithm=name, threads=1 + number % 2)
            error = np.abs(result.astype(float) - expected)[clear].max()
            assert error < limit, (name, hole, fill)
            if fill < 1e30:
                assert_close(result, case.solve(kind, *tensors), case.dtype)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.text("backward_filter"))
def test_a_masked_loss_keeps_fill_values_out_of_the_filter_gradient(case):
    for number, hole in enumerate(holes(case.shapes[0])):
        x, w, dy = case.tensors()
        dy[reach(case, "forward", 0, hole)] = 0
        expected = case.solve("backward_filter", x, w, dy)
        x[hole] = FILLS[number % 3]
        for name in transforms(case, "backward_filter"):
            result = engine.run(case, "backward_filter", (x, w, dy), algorithm=name, threads=2)
            error = np.abs(result.astype(float) - expected).max() / np.abs(expected).max()
            assert error < (1e-4 if case.dtype == "f32" else 5e-3), (name, hole)


def test_only_what_is_affected_is_computed_again():
    case = Case.square(1, 40, 32, 32)
    x, w, y = case.tensors()
    direct, before = (
        engine.run(case, "forward", (x, w, y), algorithm=name) for name in ("direct", "winograd_6")
    )
    assert (before != direct).any(axis=-1).all()
    x[0, 21, 21, 0] = np.nan
    after = engine.run(case, "forward", (x, w, y), algorithm="winograd_6")
    changed = (after != before).any(axis=-1)[0]
    assert changed[20:24, 20:24].all()
    assert changed.sum() == 16


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize("case", [CASES[0], *CASES[5:]], ids=lambda case: case.text("forward"))
def test_a_window_of_zeros_gives_zero(case, kind):
    for start in range(3, 11):
        x, w, y = tensors = case.tensors()
        x[..., start:, :] = y[..., start:, :] = 0
        zeros = case.solve(kind, x, w, y) == 0
        assert zeros.any() or start > 8
        for name in transforms(case, kind):
            assert not engine.run(case, kind, tensors, algorithm=name)[zeros].any(), name


def causal(taps, stride=1, dilation=1, across=()):
    """Time is the first spatial dimension. Those of `across` have a centred filter of 3."""
    count, pad = len(across), (taps - 1) * dilation + 1 - stride
    sizes = [(48, *across), (taps, *[3] * count), (stride, *[1] * count), (dilation, *[1] * count)]
    return Case(1, sizes[0], 16, 24, *sizes[1:], ((pad, 0), *[(1, 1)] * count))


@pytest.mark.parametrize(
    "case",
    [
        *(causal(taps) for taps in (2, 3, 5, 7, 9)),
        causal(3, dilation=4),
        causal(4, stride=2),
        causal(6, stride=2),
        causal(3, across=(11,)),
        causal(3, across=(6, 7)),
    ],
    ids=lambda case: case.text("forward"),
)
def test_every_choice_keeps_a_causal_future_out_of_the_past(instruction_set, case):
    x, w, dy = case.tensors()
    for name in engine.claimants(case.text("forward")):
        before = engine.run(case, "forward", (x, w, dy), algorithm=name)
        for now, gain in zip(range(20, 28), (-1, 1e4, 0, np.nan) * 2, strict=True):
            later, past = x.copy(), now // case.stride[0]
            later[:, now:] *= gain
            after = engine.run(case, "forward", (later, w, dy), algorithm=name)
            np.testing.assert_array_equal(after[:, :past], before[:, :past], name)
    for name in engine.claimants(case.text("backward_input")):
        for past in range(16, 8, -1):
            early = dy.copy()
            early[:, past:] = 0
            dx = engine.run(case, "backward_input", (x, w, early), algorithm=name)
            assert dx.any()
            assert not dx[:, past * case.stride[0] :].any(), name


@pytest.mark.parametrize(
    ("layer", "may_be_causal"),
    [
        ("in=64,filter=3,pad=2:0", True),
        ("in=64,filter=3,pad=0", True),  # Padded by an eager op, or by a streaming buffer.
        ("in=64,filter=3,pad=2", True),  # Padded on both sides, to be cut.
        ("in=64,filter=3,pad=0:2", True),
        ("in=64,filter=4,pad=same", True),
        ("in=1x64,filter=1x3,pad=0", True),
        ("in=64x1,filter=3x1,pad=0", True),
        ("in=32x32,filter=3,pad=0:0x1:1", True),
        ("in=32x32,filter=3,pad=2:2x1:1", True),
        ("in=32x32,filter=2x3,pad=0", True),
        ("in=64,filter=3,pad=1", False),
        ("in=64,filter=5,dilation=3,pad=same", False),
        ("in=32x32,filter=1x7,pad=same", False),
        ("in=32x32,filter=3,pad=same", False),
        ("in=32x32,filter=3,pad=0", False),
        ("in=32x32,filter=4,pad=same", False),
        ("in=32x32,filter=5,stride=2,pad=same", False),
        ("in=8x16x16,filter=3,pad=same", False),
    ],
)
@pytest.mark.parametrize("kind", KINDS)
def test_only_an_axis_that_may_be_causal_loses_the_large_tiles(kind, layer, may_be_causal):
    claimants = engine.claimants(f"{kind},c=16,k=16,{layer}")
    assert ("winograd_6" not in claimants) == may_be_causal
    assert "winograd_4" in claimants or "filter=3," not in layer


FILTER = tf.random.stateless_normal((3, 64, 64), (0, 1)) / 14
HISTORY = tf.random.stateless_normal((2, 2, 64), (0, 2))
UNSEEN_PADDINGS = {
    "eager": lambda x: tf.nn.conv1d(tf.pad(x, [[0, 0], [2, 0], [0, 0]]), FILTER, 1, "VALID"),
    "buffer": lambda x: tf.nn.conv1d(tf.concat([HISTORY, x], 1), FILTER, 1, "VALID"),
    "cut": lambda x: tf.nn.conv1d(tf.pad(x, [[0, 0], [2, 2], [0, 0]]), FILTER, 1, "VALID")[:, :-2],
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", UNSEEN_PADDINGS)
def test_a_future_stays_out_however_the_layer_is_padded(name, mode):
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch([x, FILTER])
            past = UNSEEN_PADDINGS[name](x)[:, :301]
        return past, *tape.gradient(past, [x, FILTER], tf.sin(past))

    autotune.configure(level=0)
    tf_convxla.enable()
    function, x = MODES[mode](step), np.random.default_rng(0).standard_normal((2, 600, 64), "f")
    before = function(tf.constant(x))
    x[:, 301:] *= -7
    for actual, expected in zip(function(tf.constant(x)), before, strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert not before[1].numpy()[:, 301:].any()


MASK = np.float32([[1, 1, 1], [1, 0, 0], [0, 0, 0]])[..., None, None]  # A PixelCNN's.


def choose_winograd(case, kind, tmp_path):
    """As if a timing had, so that the test does not depend on the processor."""
    engine.run(case, kind, case.tensors())
    autotune.save(file := tmp_path / f"{kind}.json")
    content = json.loads(file.read_text())
    for entry in content["entries"]:
        entry["algorithm"] = "winograd_6"
    file.write_text(json.dumps(content))
    autotune.clear()
    autotune.load(file)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize(("kind", "index"), [("forward", 0), ("backward_input", 2)])
def test_a_mask_hides_its_inputs_whenever_it_comes(kind, index, dtype, tmp_path):
    case = Case.square(1, 14, 20, 24, dtype=dtype)
    choose_winograd(case, kind, tmp_path)
    x, w, y = case.tensors()
    for filter in w, (w * MASK).astype(w.dtype), w:
        tensors = [x, filter, y]
        before = engine.run(case, kind, tensors)
        if filter is w:
            pinned = engine.run(case, kind, tensors, algorithm="winograd_6")
            np.testing.assert_array_equal(before, pinned)
            continue
        assert_close(before, case.solve(kind, *tensors), dtype)
        for column in range(4, 8):
            changed, ones = (
                [t.copy() for t in tensors],
                [np.ones(x.shape), abs(filter), np.ones(y.shape)],
            )
            changed[index][0, 6, column] *= -3
            ones[index][...] = 0
            ones[index][0, 6, column] = 1
            hidden = case.solve(kind, *ones) == 0
            np.testing.assert_array_equal(engine.run(case, kind, changed)[hidden], before[hidden])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("by_assignment", [False, True])
def test_a_masked_layer_keeps_later_pixels_out(by_assignment, mode):
    random = np.random.default_rng(0)
    weights = tf.Variable(random.standard_normal((3, 3, 64, 64), "f") / 16)
    mask = tf.Variable(np.ones_like(MASK))
    layer = MODES[mode](lambda x: tf.nn.relu(tf.nn.conv2d(x, weights * mask, 1, "SAME")))
    if by_assignment:
        layer = MODES[mode](lambda x: tf.nn.relu(tf.nn.conv2d(x, weights, 1, "SAME")))
    x = random.standard_normal((2, 32, 32, 64), "f")
    autotune.configure(level=0)
    tf_convxla.enable()
    for _ in range(4):  # Its filter is kept by then.
        layer(x)
    mask.assign(MASK), weights.assign(weights * MASK if by_assignment else weights)
    for _ in range(4):
        later = x.copy()
        later[:, 13, 14:] = later[:, 14:] = 9
        np.testing.assert_array_equal(layer(later)[:, 13, :15], layer(x)[:, 13, :15])


@pytest.mark.parametrize("mode", ["graph", "xla"])
@pytest.mark.parametrize("dilation", [1, 4])
@pytest.mark.parametrize("shape", [(2, 600, 64), (None, None, 64)])
def test_a_keras_causal_layer_in_training(mode, dilation, shape):
    layer = keras.layers.Conv1D(64, 3, padding="causal", dilation_rate=dilation)
    layer.build(shape)

    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            past = layer(x)[:, :301]
        return past, *tape.gradient(past, [x, layer.kernel])

    autotune.configure(level=0)
    tf_convxla.enable()
    function = MODES[mode](step).get_concrete_function(tf.TensorSpec(shape))
    x = np.random.default_rng(0).standard_normal((2, 600, 64), np.float32)
    past, dx, _ = function(tf.constant(x))
    x[:, 301:] *= -1
    np.testing.assert_array_equal(function(tf.constant(x))[0], past)
    assert not dx.numpy()[:, 301:].any()
    (forward,) = (r.problem for r in autotune.results() if not r.problem.startswith("backward"))
    assert f"pad={2 * dilation}:0," in forward


@pytest.mark.parametrize("layout", ["NWC", "NCW"])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (3, 1), (1, 2)])
def test_the_gradients_of_a_folded_conv1d_of_unknown_size(layout, stride, dilation):
    case = causal(4, dilation=dilation)
    case = dataclasses.replace(case, stride=(stride,), channels_first=layout == "NCW")
    pairs = [(0, 0), case.pads[0]]
    pairs.insert(1 if case.channels_first else 2, (0, 0))
    x, w, dy = tensors = case.tensors()
    step = with_gradients(
        lambda x, w: tf.nn.conv1d(tf.pad(x, pairs), w, stride, "VALID", layout, dilation)
    )
    open_size = tf.TensorSpec([None, 16, None] if case.channels_first else [None, None, 16])
    specs = open_size, tf.TensorSpec(w.shape), tf.TensorSpec([None] * 3)
    tf_convxla.enable()
    results = tf.function(step, input_signature=specs)(x, w, dy)
    for kind, result in zip(KINDS, results, strict=True):
        assert_close(result, case.solve(kind, *tensors))
    assert case.text("forward") in [record.problem for record in autotune.results()]


def test_a_causal_layer_s_choice_does_not_carry_over_to_an_ordinary_one():
    for pads in (2, 0), (1, 1):
        case = Case(1, (64,), 16, 16, (3,), (1,), (1,), (pads,))
        engine.run(case, "forward", case.tensors())
    assert autotune.stats().misses == 2
