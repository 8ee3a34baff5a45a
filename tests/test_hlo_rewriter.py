"""enable(): general convolutions, through the pass in XLA's pipeline."""

import numpy as np
import pytest
import tensorflow as tf
from calls import kinds
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2
from test_graph_rewriter import on_and_off

import tf_convxla
from tf_convxla._library import CAN_REWRITE_HLO

pytestmark = pytest.mark.skipif(not CAN_REWRITE_HLO, reason="this TensorFlow takes no HLO pass")


def general(
    random,
    input,
    kernel,
    strides=1,
    padding=(0, 0),
    input_dilation=1,
    window_dilation=1,
    reverse=False,
    dtype=np.float32,
    **groups,
):
    """Shapes are [batch, spatial..., feature] and [spatial..., in, out], in random orders."""
    rank = len(input) - 2
    x_order, w_order, y_order = (random.permutation(rank + 2).tolist() for _ in range(3))
    numbers = xla_data_pb2.ConvolutionDimensionNumbers(
        input_batch_dimension=x_order[0],
        input_spatial_dimensions=x_order[1:-1],
        input_feature_dimension=x_order[-1],
        kernel_spatial_dimensions=w_order[:-2],
        kernel_input_feature_dimension=w_order[-2],
        kernel_output_feature_dimension=w_order[-1],
        output_batch_dimension=y_order[0],
        output_spatial_dimensions=y_order[1:-1],
        output_feature_dimension=y_order[-1],
    )
    x, w = (
        tf.constant(random.integers(-9, 9, np.array(shape)[np.argsort(order)]).astype(dtype))
        for shape, order in ((input, x_order), (kernel, w_order))
    )
    strides, input_dilation, window_dilation = (
        np.broadcast_to(v, rank).tolist() for v in (strides, input_dilation, window_dilation)
    )

    def function(x, w, legalised=False):
        if dtype == np.int8:
            x, w = tf.cast(x, tf.int32), tf.cast(w, tf.int32)
        w = tf.reverse(w, w_order[:-2]) if reverse else w
        pads, dilation = np.broadcast_to(padding, (rank, 2)).tolist(), input_dilation
        if legalised:
            edges = np.zeros((rank + 2, 3), int)
            edges[x_order[1:-1]] = np.column_stack([pads, np.subtract(dilation, 1)])
            x = xla.optimization_barrier(xla.pad(x, tf.zeros([], x.dtype), *edges.T))[0]
            pads, dilation = [[0, 0]] * rank, [1] * rank
        return (
            2
            * xla.conv(
                x, w, strides, pads, dilation, window_dilation, numbers, use_v2=True, **groups
            )
            + 1
        )

    compiled = tf.function(function, jit_compile=True, autograph=False)
    # With negative padding, stock XLA on CPU can read memory that it never wrote. So it gets the
    # same convolution with the padding as a step of its own.
    negative = np.min(padding) < 0
    return lambda x, w: compiled(x, w, bool(negative) and not tf_convxla.is_enabled()), x, w


def test_random_general_convolutions():
    for seed in range(60):
        random = np.random.default_rng(seed)
        rank, groups, style = random.integers(1, 4), int(random.integers(1, 4)), random.integers(3)
        batch_groups, feature_groups = (groups, 1) if seed % 3 == 0 else (1, groups)
        depth = random.integers(2, 5)
        call = general(
            random,
            [
                batch_groups * random.integers(1, 3),
                *random.integers(9, 12, rank),
                feature_groups * depth,
            ],
            [*random.integers(2, 4, rank), depth, groups * random.integers(2, 4)],
            strides=random.integers(1, 3, rank) if style == 0 else 1,
            padding=random.integers(-2, 3, (rank, 2)),
            input_dilation=random.integers(1, 4, rank) if style < 2 else 1,
            window_dilation=random.integers(1, 3, rank) if style != 1 else 1,
            reverse=random.integers(2),
            feature_group_count=feature_groups,
            batch_group_count=batch_groups,
        )
        # Before the pass sees them, XLA turns batch groups into one more spatial dimension.
        on_and_off(*call, is_rewritten=rank < 3 or batch_groups == 1)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    ("kind", "size", "taps", "options"),
    [
        ("forward", 12, 3, {"padding": (1, 1), "strides": 2}),
        ("forward", 12, 3, {"padding": (2, 2), "window_dilation": 2}),
        ("forward", 12, 3, {"padding": (-1, 2), "input_dilation": 2}),
        ("forward", 12, 3, {"padding": (3, 3), "reverse": True}),  # Its padding would be negative.
        ("backward_input", 6, 3, {"padding": (1, 1), "reverse": True}),
        ("backward_input", 6, 3, {"padding": (2, 1), "reverse": True, "input_dilation": 2}),
        ("backward_input", 6, 1, {"padding": (0, 1), "input_dilation": 2}),
        ("backward_filter", 12, 12, {"padding": (1, 1)}),
        ("backward_filter", 12, 6, {"padding": (0, 1), "window_dilation": 2}),
        ("fused", 12, 3, {"dtype": np.int8}),
    ],
)
def test_each_form_is_recognised(rank, kind, size, taps, options):
    on_and_off(
        *general(
            np.random.default_rng(rank),
            [16, *[size] * rank, 16],
            [*[taps] * rank, 16, 16],
            **options,
        )
    )
    assert kinds() == {kind}


def test_grouped_input_gradient():
    on_and_off(
        *general(
            np.random.default_rng(0),
            [2, 6, 6, 12],
            [3, 3, 4, 6],
            padding=(2, 1),
            reverse=True,
            input_dilation=2,
            feature_group_count=3,
        )
    )
    assert kinds() == {"backward_input"}


def test_what_matches_nothing_stays_with_xla():
    call = general(np.random.default_rng(0), [1, 3, 3, 3, 3, 2], [2, 2, 2, 2, 2, 2])
    on_and_off(*call, is_rewritten=False)
