"""fused_conv2d, and the ops under TensorFlow's transformations."""

import contextlib
import functools

import numpy as np
import pytest
import tensorflow as tf
from calls import MODES, constants, op_types
from epilogues import random_fused
from reference import Case, assert_close, random_case

import tf_convxla
from tf_convxla import autotune, fused_conv2d


@pytest.mark.parametrize("mode", [*MODES, "plain_hlo", "stock"])
def test_random_problems(mode, monkeypatch):
    monkeypatch.setenv("TF_CONVXLA_PLAIN_HLO", str(int(mode == "plain_hlo")))
    types = ("f32", "f64", "i8") + ("f16", "bf16") * (mode != "stock")
    for seed in range(30):
        fused = random_fused(random_case(seed, types, ranks=(2,)), seed)
        if mode == "stock" and fused.case.dtype == "i8" and fused.case.groups > 1:
            continue
        x, w, output, scale, bias, side = fused.tensors
        conv_scale, side_scale, slope = fused.scalars
        tensors = {
            "bias": bias,
            "side_input": side,
            "conv_scale": None if scale is None else scale * conv_scale,
        }

        def run(
            x,
            w,
            given,
            fused=fused,
            seed=seed,
            numbers=(conv_scale, side_scale, slope),
            dtype=output.dtype,
        ):
            side_scale = (
                tf.constant(numbers[1], tf.float64 if x.dtype == tf.float64 else tf.float32)
                if seed % 2
                else numbers[1]
            )
            return fused_conv2d(
                x,
                w,
                *fused.case.arguments(),
                **{"conv_scale": numbers[0], **given},
                side_input_scale=side_scale,
                activation=fused.activation,
                negative_slope=numbers[2],
                out_dtype=dtype,
                rounding=fused.rounding,
            )

        with tf_convxla.stock_ops() if mode == "stock" else contextlib.nullcontext():
            given = {
                name: tf.constant(value) for name, value in tensors.items() if value is not None
            }
            actual = MODES.get(mode, MODES["xla" if mode == "plain_hlo" else "graph"])(run)(
                tf.constant(x), tf.constant(w), given
            )
        assert actual.dtype == output.dtype
        assert_close(actual, fused.expected, fused.out_type, fused.text)
    assert autotune.stats().runs == (30 if mode in MODES else 0)


def ours(x, w, bias, side, scale, side_scale, activation="elu", slope=0.3, layout="NHWC"):
    if layout == "NCHW":
        x, side = tf.transpose(x, [0, 3, 1, 2]), tf.transpose(side, [0, 3, 1, 2])
    y = fused_conv2d(
        x,
        w,
        2,
        "SAME",
        layout,
        bias=bias,
        side_input=side,
        conv_scale=scale,
        side_input_scale=side_scale,
        activation=activation,
        negative_slope=slope,
    )
    return tf.transpose(y, [0, 2, 3, 1]) if layout == "NCHW" else y


def stock(x, w, bias, side, scale, side_scale, activation="elu", slope=0.3):
    y = scale * tf.nn.conv2d(x, w, 2, "SAME") + side_scale * side + bias
    if activation == "leaky_relu":
        return tf.where(y > 0, y, slope * y)
    if activation == "hard_silu":
        return y * tf.nn.relu6(y + 3) / 6
    if activation == "gelu":  # tf.nn.gelu rounds its constant to float32.
        return y * tf.math.erfc(-y * 0.5**0.5) / 2
    return getattr(tf.nn, activation)(y) if activation else y


def arguments(scale_shape=(4,), leading=(), seed=0):
    random = np.random.default_rng(seed)
    shapes = [(2, 5, 5, 3), (3, 3, 3, 4), (4,), (2, 3, 3, 4), scale_shape, ()]
    return constants([random.standard_normal((*leading, *shape)) for shape in shapes])


def gradients(function, tensors):
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        loss = tf.reduce_sum(tf.sin(function(*tensors)))
    return tape.gradient(loss, tensors)


def assert_all_close(actual, expected):
    for a, b in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        assert_close(a, b, "f64")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("activation", "slope", "layout", "scale_shape"),
    [
        (None, 0, "NHWC", ()),
        ("relu", 0, "NCHW", (4,)),
        ("relu6", 0, "NHWC", (4,)),
        ("elu", 0, "NCHW", ()),
        ("leaky_relu", 0.3, "NHWC", (4,)),
        ("leaky_relu", -0.3, "NHWC", ()),
        ("silu", 0, "NHWC", (4,)),
        ("gelu", 0, "NCHW", ()),
        ("hard_silu", 0, "NHWC", ()),
        ("sigmoid", 0, "NCHW", (4,)),
        ("tanh", 0, "NHWC", ()),
    ],
)
def test_gradients_of_every_operand(mode, activation, slope, layout, scale_shape):
    tensors = arguments(scale_shape)
    actual = MODES[mode](
        lambda tensors: gradients(lambda *a: ours(*a, activation, slope, layout), tensors)
    )(tensors)
    assert_all_close(actual, gradients(lambda *a: stock(*a, activation, slope), tensors))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("activation", ["elu", "gelu", "tanh"])
def test_second_order_gradients(mode, activation):
    def penalty(function):
        function = functools.partial(function, activation=activation)
        return lambda *tensors: (
            sum(tf.reduce_sum(g * g) for g in gradients(function, list(tensors))) / 1e3
        )

    assert_all_close(
        MODES[mode](lambda tensors: gradients(penalty(ours), tensors))(arguments()),
        gradients(penalty(stock), arguments()),
    )


def test_forward_mode():
    def tangent(function):
        with tf.autodiff.ForwardAccumulator(
            tensors := arguments(), arguments(seed=1)
        ) as accumulator:
            y = function(*tensors)
        return accumulator.jvp(y)

    assert_all_close(tangent(ours), tangent(stock))


@pytest.mark.parametrize("mapped", [(0,), (1,), (2, 4), (3, 5), (0, 1, 2, 3, 4, 5)])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_vectorized_map_of_values_and_gradients(mapped, layout):
    shared, stacked = arguments(), arguments(leading=(3,), seed=1)

    def body(function):
        def run(varying):
            tensors = [varying[mapped.index(i)] if i in mapped else shared[i] for i in range(6)]
            return function(*tensors), gradients(function, tensors)[:2]

        return run

    elements = [stacked[i] for i in mapped]
    vectorized = tf.function(
        lambda: tf.vectorized_map(
            body(lambda *a: ours(*a, layout=layout)), elements, fallback_to_while_loop=False
        )
    )
    looped = [body(stock)([element[i] for element in elements]) for i in range(3)]
    assert_all_close(vectorized(), tf.nest.map_structure(lambda *rows: tf.stack(rows), *looped))
    assert not {"While", "StatelessWhile"} & op_types(vectorized.get_concrete_function())


@pytest.mark.parametrize("name", ["conv2d", "depthwise_conv2d"])
def test_jacobians_and_hessians(name):
    x, w = arguments()[:2]

    def derivatives(function):
        with tf.GradientTape(persistent=True) as outer:
            outer.watch([x, w])
            with tf.GradientTape() as inner:
                inner.watch(w)
                y = tf.sin(function(x, w, [1, 2, 2, 1], "SAME"))
            dw = inner.gradient(y, w)
        return outer.jacobian(y, [x, w]), outer.jacobian(dw, [x, w])

    traced = tf.function(lambda: derivatives(getattr(tf_convxla, name)))
    assert_all_close(traced(), derivatives(getattr(tf.nn, name)))
    assert not {"While", "StatelessWhile"} & op_types(traced.get_concrete_function())


@pytest.mark.parametrize("mode", MODES)
def test_an_input_of_only_padding_gives_the_bias(mode):
    y = MODES[mode](
        lambda x: fused_conv2d(
            x, tf.ones([1, 1, 2, 2]), 1, [[1, 1], [0, 0]], bias=[-1.0, 2.0], activation="relu"
        )
    )(tf.ones([1, 0, 1, 2]))
    np.testing.assert_array_equal(y, [[[[0, 2]], [[0, 2]]]])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bias": np.ones(5, "f")}, r"bias must have shape \[6\], got \[5\]"),
        ({"conv_scale": np.ones(5, "f")}, r"conv_scale must have shape \[6\], got \[5\]"),
        (
            {"side_input": np.ones([2, 8, 8, 1], "f")},
            r"side_input must have shape \[2, 8, 8, 6\], got \[2, 8, 8, 1\]",
        ),
        ({"activation": "mish"}, "activation must be.*'mish'"),
        ({"rounding": "up"}, "rounding must be.*'up'"),
        ({"bias": tf.ones(6, tf.float64)}, "bias must be float32 for a float32 input, got float64"),
        ({"side_input": tf.ones([2, 8, 8, 6], tf.int8)}, "side_input must be float32"),
        (
            {"filters": tf.ones([3, 3, 4, 6], tf.int8)},
            "filters must be float32 for a float32 input, got int8",
        ),
        ({"out_dtype": tf.int8}, "out_dtype must be float32"),
    ],
)
def test_bad_input_is_named(mode, options, message):
    x, w, _ = Case.square(2, 8, 4, 6).tensors()
    with pytest.raises((ValueError, TypeError, tf.errors.InvalidArgumentError), match=message):
        MODES[mode](
            lambda: fused_conv2d(
                **{"input": x, "filters": w, "strides": 1, "padding": "SAME", **options}
            )
        )()
