"""The ops that Grappler's remapper makes, and nodes with attributes that no rule knows."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from rewriting import BIAS, W, X, conv, kernels_run, normal, on_and_off
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

import tf_convxla
from tf_convxla._rewriter import driver

pytestmark = pytest.mark.both_onednn_settings

VOLUME, CUBE = normal(2, 5, 6, 7, 4), normal(3, 3, 3, 4, 6)
MATRIX = tf.Variable(normal(16, 6) / 4)
WIDE = normal(3, 3, 4, 16) / 6
ACTIVATIONS = {
    "none": tf.identity,
    "relu": tf.nn.relu,
    "relu6": tf.nn.relu6,
    "elu": tf.nn.elu,
    "leaky_relu": lambda y: tf.nn.leaky_relu(y, 0.3),
    "tanh": tf.tanh,
    "sigmoid": tf.sigmoid,
    "swish": lambda y: y * tf.sigmoid(y),
    "hard_swish": lambda y: y * (1 / 6) * tf.nn.relu6(y + 3),
    "mish": lambda y: y * tf.tanh(tf.nn.softplus(y)),
    "gelu": tf.nn.gelu,
    "approximate gelu": lambda y: tf.nn.gelu(y, approximate=True),
}


def conv3d(x, padding="VALID"):
    return tf.nn.conv3d(x, CUBE, [1] * 5, padding)


def batch_norm(y):
    vectors = BIAS + 2, BIAS, -BIAS, BIAS + 3
    return tf.compat.v1.nn.fused_batch_norm(y, *vectors, epsilon=0.5, is_training=False)[0]


def instance_norm(y):
    mean = tf.reduce_mean(y, [1, 2], keepdims=True)
    variance = tf.reduce_mean(tf.math.squared_difference(y, mean), [1, 2], keepdims=True)
    gamma, beta = (np.float32(f(np.arange(16))).reshape(1, 1, 1, 16) for f in (np.cos, np.sin))
    return tf.nn.batch_normalization(y, mean, variance, beta, gamma, 0.25)


def layer_norm(y):
    """As tf-keras writes it. The remapper finds it only where the batch size is unknown."""
    y = tf.boolean_mask(y, y[:, 0, 0] < 1e9)
    shape = tf.shape(y)
    count = shape[0] * shape[1]
    ones, zeros = tf.fill([count], 1.0), tf.fill([count], 0.0)
    y, *_ = tf.compat.v1.nn.fused_batch_norm(
        tf.reshape(y, [1, count, 16, 1]), ones, zeros, epsilon=0.25, data_format="NCHW"
    )
    return tf.reshape(y, shape) * normal(16) + normal(16, seed=1)


def features(x):
    return conv(x, WIDE)


def rows(x):
    return tf.reshape(features(x), [-1, 16])


# The op that oneDNN's remapper makes of each, followed by any activation.
CONTRACTIONS = {
    "bias": ("FusedConv2D", lambda x, _: tf.nn.bias_add(conv(x), BIAS)),
    "bias as a sum": ("FusedConv2D", lambda x, _: conv(x) + BIAS[None, None, None]),
    "residual": ("FusedConv2D", lambda x, _: tf.nn.bias_add(conv(x), BIAS) + tf.sin(conv(-x))),
    "batch norm": ("FusedConv2D", lambda x, _: batch_norm(conv(x))),
    "explicit padding": (
        "FusedConv2D",
        lambda x, _: tf.nn.bias_add(tf.nn.conv2d(x, W, 1, [[0, 0], [2, 0], [0, 1], [0, 0]]), BIAS),
    ),
    "squeeze": (
        "FusedConv2D",
        lambda x, _: tf.nn.bias_add(tf.nn.conv1d(x[0], W[0], 1, "SAME"), BIAS),
    ),
    "depthwise": (
        "FusedDepthwiseConv2dNative",
        lambda x, _: tf.nn.bias_add(
            tf.nn.depthwise_conv2d(x, W[..., :1], [1] * 4, "SAME"), BIAS[:4]
        ),
    ),
    "3-D": ("FusedConv3D", lambda _, v: tf.nn.bias_add(conv3d(v), BIAS)),
    "3-D residual": (
        "FusedConv3D",
        lambda _, v: tf.nn.bias_add(conv3d(v), BIAS) + tf.sin(conv3d(-v)),
    ),
    "dense": ("FusedMatMul", lambda x, _: tf.nn.bias_add(rows(x) @ MATRIX, BIAS)),
    "dense residual": (
        "FusedMatMul",
        lambda x, _: tf.add_n([tf.nn.bias_add(rows(x) @ MATRIX, BIAS), tf.sin(rows(x)[:, :6])]),
    ),
    "transposed dense": (
        "FusedMatMul",
        lambda x, _: tf.nn.bias_add(tf.matmul(rows(x), normal(6, 16), transpose_b=True), BIAS),
    ),
    "lone batch norm": ("FusedBatchNorm", lambda x, _: batch_norm(tf.sin(conv(x)))),
    "instance norm": ("FusedInstanceNorm", lambda x, _: instance_norm(features(x))),
}
# With oneDNN, stock TensorFlow makes these fusions and then cannot run them.
WITHOUT_A_KERNEL = {
    "batch norm": ("tanh", "sigmoid", "mish"),
    **dict.fromkeys(("residual", "3-D residual"), ("mish",)),
}
OTHERS = {
    "MklSwish": lambda x: ACTIVATIONS["swish"](tf.sin(conv(x))),
    "MklFusedMish": lambda x: ACTIVATIONS["mish"](tf.sin(conv(x))),
    "MklLayerNorm": lambda x: layer_norm(tf.reshape(features(x), [-1, 6, 16])),
    "MklFusedBatchMatMulV2": lambda x: features(x) @ normal(2, 6, 16, 6) * 0.5 + normal(2, 1, 6, 6),
    "UnaryOpsComposition": lambda x: tf.exp(tf.negative(tf.abs(tf.cos(conv(x))))),
    "TensorToHashBucketFast": lambda x: tf.strings.to_hash_bucket_fast(
        tf.as_string(tf.cast(conv(x) > 1e9, tf.int32)), 7
    ),
}


def stock_ops(function, *arguments):
    tf_convxla.disable()
    return " ".join(op for _, op in kernels_run(function, *arguments))


@pytest.mark.parametrize("name", CONTRACTIONS)
def test_a_fused_op_with_each_activation(name):
    op, contraction = CONTRACTIONS[name]
    for kind, activation in ACTIVATIONS.items():
        if kind in WITHOUT_A_KERNEL.get(name, ()):
            continue
        function = tf.function(lambda x, v, f=activation: f(contraction(x, v)), autograph=False)
        assert on_and_off(function, X, VOLUME), kind
        if kind == "none" and IsMklEnabled():
            assert op in stock_ops(function, X, VOLUME)


@pytest.mark.parametrize("op", OTHERS)
def test_the_other_fused_ops(op):
    function = tf.function(OTHERS[op], autograph=False)
    assert on_and_off(function, X)
    assert op in stock_ops(function, X) or not IsMklEnabled()


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("pairs", [[[1, 1]] * 3, [[2, 0], [0, 1], [0, 0]]])
def test_a_padded_conv3d_keeps_its_padding(pairs, has_bias):
    layer = keras.layers.Conv3D(5, 3, use_bias=has_bias, bias_initializer="ones", activation="relu")
    model = keras.Sequential([keras.layers.ZeroPadding3D(pairs), layer])
    (problem,) = on_and_off(tf.function(model), VOLUME)
    assert f"pad={'x'.join(f'{low}:{high}' for low, high in pairs)}" in problem


def test_a_conv3d_that_pads_twice_gives_what_stock_gives():
    function = tf.function(lambda v: conv3d(tf.pad(v, [[0, 0], *[[1, 1]] * 3, [0, 0]]), "SAME"))
    on_and_off(function, VOLUME, is_rewritten=not IsMklEnabled())


def given(*shape):
    return tf.compat.v1.placeholder(tf.float32, shape)


def model_with_most_rules(x):
    variable = tf.compat.v1.get_variable("v", [3, 3, 4, 16], use_resource=True)
    y = tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), variable, 1, "VALID")
    y = tf.nn.leaky_relu(tf.nn.bias_add(y, tf.ones(16)))
    for trains in False, True:
        statistics = [None if trains else tf.ones(16)] * 2
        y, *_ = tf.compat.v1.nn.fused_batch_norm(
            y, *[tf.ones(16)] * 2, *statistics, is_training=trains
        )
    y = tf.concat(tf.split(tf.nn.max_pool2d(y, 2, 1, "SAME"), 2, -1)[::-1], -1) * 2
    y = tf.nn.conv1d(tf.reshape(y, [2, 36, 16]), given(3, 16, 16), 1, "SAME", dilations=2)
    y = tf.cast(tf.cast(tf.reduce_mean(y, 1), tf.bfloat16), tf.float32) @ tf.ones([16, 16])
    return variable.assign_sub(tf.gradients(tf.tanh(y), variable)[0])


def test_no_rule_takes_a_node_with_an_attribute_that_it_does_not_know():
    with tf.Graph().as_default() as graph, tf.device("/device:CPU:0"):
        model_with_most_rules(given(*X.shape))
    description = graph.as_graph_def(add_shapes=True)
    for node in description.node:
        node.attr["_convxla_shapes"].CopyFrom(node.attr["_output_shapes"])

    def taken():
        edits = driver.Rewriter(description, driver.Scope.WHOLE_GRAPH, False).run()
        return {edit.name for edit in edits.node if edit.op != "="}

    # Constants, shapes and reads also go when they are merely no longer used.
    unused = ("Const", "Identity", "Shape", "ShapeN", "ReadVariableOp")
    usually = taken()
    nodes = [node for node in description.node if node.name in usually and node.op not in unused]
    assert len({node.op for node in nodes}) > 20
    for node in nodes:
        node.attr["novelty"].i = 1
        assert node.name not in taken(), node.op
        del node.attr["novelty"]


def test_explain_names_the_attribute():
    def function(x):
        return tf.raw_ops.Conv(
            input=x[None], filter=W, strides=[1] * 4, padding="SAME", batch_dims=2
        )

    (found,) = tf_convxla.explain(function, X).convolutions
    assert not found.rewritten and "batch_dims" in found.reason
