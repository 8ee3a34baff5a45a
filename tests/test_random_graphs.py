"""Seeded random graphs give under enable() what they give without."""

import os

import numpy as np
import pytest
import tensorflow as tf

import tf_convxla
from tf_convxla import autotune

SHAPE = (2, 6, 5, 16)
BROADCASTS = [(), (16,), (1, 1, 1, 16), (2, 1, 1, 16), (2, 6, 5, 1), (5, 1), SHAPE]
# Each keeps NaN and is continuous, so that stock's result does not depend on its kernels.
UNARY = [tf.tanh, tf.sigmoid, tf.nn.silu, tf.nn.gelu, tf.abs, tf.negative, lambda x: x * 0.5 + 1]
BINARY = [tf.add, tf.subtract, lambda a, b: a * tf.tanh(b), lambda a, b: a / (tf.square(b) + 1)]
# What these make of NaN differs between stock's kernels.
CLAMPS = [tf.nn.relu, tf.nn.relu6, tf.nn.leaky_relu, lambda x: tf.nn.max_pool2d(x, 3, 1, "SAME")]


class RandomGraph:
    """Each step makes a value of SHAPE from earlier ones, the latest being the likeliest."""

    def __init__(self, seed, has_nan):
        self.seed, self.unary = seed, UNARY + CLAMPS * (not has_nan)
        random = np.random.default_rng(seed)
        filters = [(1, 1, 16, 16), (3, 3, 16, 16), (3, 3, 16, 1), (16, 16)]
        self.initial = [random.normal(0, 0.7, shape).astype("f") for shape in BROADCASTS * 2]
        self.initial += [random.normal(0, np.prod(s[:-1]) ** -0.5, s).astype("f") for s in filters]
        self.variables = [tf.Variable(value) for value in self.initial]

    def run(self, function, x):
        for variable, value in zip(self.variables, self.initial, strict=True):
            variable.assign(value)
        return [function(x) for _ in range(3)], [tf.identity(v) for v in self.variables]

    def trace(self, x):
        self.random = np.random.default_rng(self.seed)
        values = self.extend([x, self.convolve([x])], 16, depth=2)
        return values[-1], self.choose(values), self.convolve(values)

    def trace_gradients(self, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = self.trace(x)
            loss = sum(tf.reduce_mean(tf.square(result)) for result in results)
        return results, tape.gradient(loss, [x, *self.variables], unconnected_gradients="zero")

    def choose(self, options):
        return options[self.random.integers(len(options))]

    def pick(self, values):
        return values[-1] if self.random.random() < 0.6 else self.choose(values)

    def operand(self, values):
        index = self.random.integers(2 * len(BROADCASTS))
        return self.choose(
            [
                self.pick(values),
                self.variables[index],
                self.variables[index] * 0.5,
                self.initial[index],
            ]
        )

    def extend(self, values, count, depth):
        steps = [self.convolve, self.apply, self.combine] * 3
        steps += [self.normalise, self.shuffle, self.pool, self.write, self.wait]
        values = list(values)
        for _ in range(count):
            nests = depth > 0 and self.random.random() < 0.07
            values.append(self.nest(values, depth - 1) if nests else self.choose(steps)(values))
        return values

    def convolve(self, values):
        x, (pointwise, square, depthwise, matrix) = self.pick(values), self.variables[-4:]
        return self.choose(
            [
                lambda: tf.nn.conv2d(x, pointwise, 1, "VALID"),
                lambda: tf.nn.conv2d(
                    tf.pad(x, [[0, 0], [2, 0], [1, 1], [0, 0]]), square, 1, "VALID"
                ),
                lambda: tf.nn.bias_add(tf.nn.conv2d(x, square, 1, "SAME"), self.variables[1]),
                lambda: tf.nn.depthwise_conv2d(x, depthwise, [1] * 4, "SAME"),
                lambda: tf.nn.conv2d_transpose(x, square, tf.shape(x), 1),
                lambda: tf.nn.conv2d(x, pointwise, 1, "SAME") @ matrix,
            ]
        )()

    def apply(self, values):
        return self.choose(self.unary)(self.pick(values))

    def combine(self, values):
        pair = [self.pick(values), tf.convert_to_tensor(self.operand(values))]
        return self.choose(BINARY)(*pair[:: self.choose([1, -1])])

    def normalise(self, values):
        x, shift, variance = self.pick(values), self.variables[1], tf.square(self.variables[8]) + 1
        if self.random.random() < 0.5:
            return tf.nn.batch_normalization(x, shift, variance, shift, variance, 1e-3)
        mean, variance = tf.nn.moments(
            x, self.choose([[-1], [1, 2], [0, 1, 2], [1, 3]]), keepdims=True
        )
        return (x - mean) * tf.math.rsqrt(variance + 0.5)

    def shuffle(self, values):
        first, second = (tf.split(self.pick(values), 2, -1) for _ in range(2))
        return tf.concat([self.choose(second), tf.tanh(self.choose(first))], -1)

    def pool(self, values):
        return tf.nn.avg_pool2d(self.pick(values), self.choose([2, 3]), 1, "SAME")

    def write(self, values):
        variable = self.choose(self.variables)
        before = tf.reduce_mean(variable)
        variable.assign(variable * 0.8)
        return self.pick(values) + before

    def wait(self, values):
        with tf.control_dependencies([self.choose(values)]):
            return self.apply(values)

    def nest(self, values, depth):
        seeds = self.random.integers(1 << 30, size=3)

        # TensorFlow may trace a body more than once.
        def body(number, x):
            self.random = np.random.default_rng(seeds[number])
            return tf.ensure_shape(self.extend([*values, x], 3, depth)[-1], x.shape)

        x, flag = self.pick(values), self.variables[self.choose([0, 7])] > 0
        result = self.choose(
            [
                lambda: tf.cond(flag, lambda: body(0, x), lambda: body(1, x)),
                lambda: tf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, body(0, x)), (0, x))[
                    1
                ],
                lambda: tf.function(lambda x: body(0, x), autograph=False)(x),
            ]
        )()
        self.random = np.random.default_rng(seeds[2])
        return result


@pytest.mark.filterwarnings("error:tf_convxla")
@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_GRAPHS", "48"))))
@pytest.mark.parametrize("trains", [False, True])
def test_random_graphs(seed, trains):
    has_nan, is_compiled, is_known = seed % 4 == 0, seed % 8 == 7 and not trains, seed % 3 > 0
    x = np.random.default_rng(seed).normal(size=SHAPE).astype("f")
    x[0, 0, 0, 0] = np.nan if has_nan else 0
    graph = RandomGraph(seed, has_nan)
    spec = tf.TensorSpec(SHAPE if is_known else [None, 6, 5, 16])
    trace = graph.trace_gradients if trains else graph.trace
    function = tf.function(trace, [spec], autograph=False, jit_compile=is_compiled or None)
    expected = graph.run(function, x)
    tf_convxla.enable()
    actual = graph.run(function, x)
    for a, b in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(a, b, 1e-4, 2e-5 * np.nanmax(np.abs(b), initial=1))
    assert autotune.stats().runs > 0
