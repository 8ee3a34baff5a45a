"""The bare ops: eagerly, in graphs and under XLA."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from calls import MODES, constants, convolve, op_types, run_python, with_gradients
from reference import KINDS, Case, assert_close, random_case

import tf_convxla
from tf_convxla import autotune, conv2d, conv2d_backprop_filter, conv2d_backprop_input

X, W, Y = tf.ones([2, 8, 8, 4]), tf.ones([3, 3, 4, 6]), tf.ones([2, 8, 8, 6])
ERRORS = (ValueError, tf.errors.InvalidArgumentError)


def check_all_directions(case, mode):
    tensors = case.tensors()
    results = MODES[mode](with_gradients(functools.partial(convolve, case)))(*constants(tensors))
    for kind, result in zip(KINDS, results, strict=True):
        assert_close(result, case.solve(kind, *tensors), case.dtype, case.text(kind))


@pytest.mark.parametrize("mode", MODES)
def test_random_problems(mode):
    for seed in range(1000, 1030):
        check_all_directions(random_case(seed, ("f32", "f64", "f16", "bf16")), mode)
    assert autotune.stats().runs == 90


def test_plain_hlo_lowering(monkeypatch):
    monkeypatch.setenv("TF_CONVXLA_PLAIN_HLO", "1")
    for seed in range(2000, 2025):
        check_all_directions(random_case(seed, ("f32", "f64", "f16", "bf16")), "xla")
    assert autotune.stats().runs == 0


def test_stock_lowering():
    with tf_convxla.stock_ops():
        for seed in range(3000, 3030):
            case = random_case(seed)
            x, w, y = tensors = case.tensors()
            results = {"forward": convolve(case, x, w)}
            if len(case.size) == 2:
                results["backward_input"] = conv2d_backprop_input(x.shape, w, y, *case.arguments())
                results["backward_filter"] = conv2d_backprop_filter(
                    x, w.shape, y, *case.arguments()
                )
            for kind, result in results.items():
                assert_close(result, case.solve(kind, *tensors), note=case.text(kind))
    assert autotune.stats().runs == 0


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("strides", "padding", "dilations"),
    [
        (1, "SAME", None),
        ([2], "SAME", 1),
        ([2, 3], "VALID", None),
        ([1, 3, 2, 1], "SAME", [1]),
        (1, "SAME", [1, 2, 3, 1]),
        (2, [[0, 0], [1, 2], [3, 0], [0, 0]], None),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_takes_what_tf_nn_takes(mode, strides, padding, dilations, dtype):
    random = np.random.default_rng(0)
    x, w = (
        random.integers(-9, 9, (2, 3, 10, 11, 3)).astype(dtype),
        random.integers(-9, 9, (2, 4, 3, 5)).astype(dtype),
    )
    actual = MODES[mode](lambda x, w: conv2d(x, w, strides, padding, dilations=dilations))(x, w)
    assert_close(actual, tf.nn.conv2d(x, w, strides, padding, dilations=dilations))


@pytest.mark.parametrize("mode", MODES)
def test_transpose_and_depthwise_match_stock(mode):
    x, w, dy = constants(Case.square(2, 9, 4, 3, stride=2).tensors())
    for sizes in ([2, 9, 9, 4], [9, 9], tf.constant([2, 9, 9, 4], tf.int64)):
        actual = MODES[mode](
            functools.partial(tf_convxla.conv2d_transpose, output_shape=sizes, strides=2)
        )(dy, w)
        assert_close(actual, tf.nn.conv2d_transpose(dy, w, [2, 9, 9, 4], 2))
    dy = tf.random.stateless_normal([2, 9, 9, 12], (0, 0))
    ours, stock = (
        with_gradients(lambda x, w, f=f: f(x, w, [1, 1, 1, 1], "SAME", dilations=[2, 2]))
        for f in (tf_convxla.depthwise_conv2d, tf.nn.depthwise_conv2d)
    )
    for actual, expected in zip(MODES[mode](ours)(x, w, dy), stock(x, w, dy), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize(
    ("input", "filters", "padding", "expected"),
    [
        ([None, 9, None, 4], [3, 3, 2, 6], "VALID", [None, 4, None, 6]),
        ([2, 9, 8, None], [None, None, None, 6], "SAME", [2, 5, 4, 6]),
        ([5, 2, 9, 8, 4], None, "VALID", [5, 2, None, None, None]),
        (None, [3, 3, 2, 6], "SAME", [None, None, None, 6]),
    ],
)
def test_unknown_dimensions(input, filters, padding, expected):
    function = tf.function(with_gradients(lambda x, w: conv2d(x, w, 2, padding)))
    y, dx, dw = function.get_concrete_function(
        tf.TensorSpec(input), tf.TensorSpec(filters), tf.TensorSpec(None)
    ).outputs
    assert y.shape == tf.TensorShape(expected)
    assert input is None or dx.shape.as_list() == input
    assert filters is None or dw.shape.as_list() == filters


BAD_CALLS = {
    r"rank 4 or more, got shape \[8, 8, 4\]": lambda: conv2d(X[0], W, 1, "SAME"),
    r"filter must have rank 4, got shape \[3, 4, 6\]": lambda: conv2d(X, W[0], 1, "SAME"),
    "stride must be at least 1, got 0": lambda: conv2d(X, W, 0, "SAME"),
    "dilation must be at least 1, got -1": lambda: conv2d(X, W, 1, "SAME", dilations=-1),
    r"1, 2 or 4 entries, got \[1, 1, 1\]": lambda: conv2d(X, W, [1, 1, 1], "SAME"),
    r"batch and channel dimensions, got \[2, 1, 1, 1\]": lambda: conv2d(X, W, [2, 1, 1, 1], "SAME"),
    "got 'FULL'": lambda: conv2d(X, W, 1, "FULL"),
    "got 'HWCN'": lambda: conv2d(X, W, 1, "SAME", "HWCN"),
    "input depth 4 is not a multiple of filter depth 3": lambda: conv2d(X, W[:, :, :3], 1, "SAME"),
    "output depth 6 is not a multiple of the group count 4": lambda: conv2d(
        X, W[:, :, :1], 1, "SAME"
    ),
    "padding must be at least 0, got -1": lambda: conv2d(
        X, W, 1, [[0, 0], [-1, 0], [0, 0], [0, 0]]
    ),
    r"negative \(-1\)": lambda: conv2d(X[:, :1], W, 1, "VALID"),
    "no input channels": lambda: conv2d(X, W[:, :, :0], 1, "SAME"),
    "filter size must be at least 1, got 0": lambda: conv2d(X, W[:0], 1, "SAME"),
    r"input_sizes must have 4 entries.*\[2, 8, 8\]": lambda: conv2d_backprop_input(
        [2, 8, 8], W, Y, 1, "SAME"
    ),
    r"input_sizes must be a vector, got shape \[2, 2\]": lambda: conv2d_backprop_input(
        [[2, 8], [8, 4]], W, Y, 1, "SAME"
    ),
    "(input_sizes|shape).*-8": lambda: conv2d_backprop_input([2, -8, 8, 4], W, Y, 1, "SAME"),
    r"out_backprop must have shape \[2, 6, 6, 6\], got \[2, 8, 8, 6\]": lambda: (
        conv2d_backprop_input(X.shape, W, Y, 1, "VALID")
    ),
    r"out_backprop must have shape \[2, 8, 8, 5\]": lambda: conv2d_backprop_filter(
        X, [3, 3, 4, 5], Y, 1, "SAME"
    ),
    "4611686018427387904.*overflow": lambda: conv2d(X, W, 1, "SAME", dilations=2**62),
    "overflow|too large|too many": lambda: conv2d(X, W, 1, [[2**31 - 1] * 2] * 2),
    "'depthwise' cannot run.*at most.*These can: direct": lambda: conv2d(
        X, tf.ones([3, 3, 4, 40]), 1, "SAME", algorithm="depthwise"
    ),
    "no such algorithm": lambda: conv2d(X, W, 1, "SAME", algorithm="fastest"),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_input_is_named(mode, message):
    with pytest.raises(ERRORS, match=message):
        MODES[mode](BAD_CALLS[message])()


def test_a_result_too_large_to_allocate_is_an_error():
    with pytest.raises(tf.errors.ResourceExhaustedError):
        conv2d(X, W, 1, [[2**22] * 2] * 2)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("input", "filters", "stride", "output"),
    [
        ([0, 8, 8, 4], [3, 3, 4, 6], 1, [0, 6, 6, 6]),
        ([2, 2, 8, 4], [3, 3, 4, 6], 1, [2, 0, 6, 6]),
        ([2, 1, 8, 4], [4, 3, 4, 6], 2, [2, 0, 3, 6]),
        ([2, 8, 8, 4], [3, 3, 4, 0], 1, [2, 6, 6, 0]),
    ],
)
def test_empty_tensors(mode, input, filters, stride, output):
    y, dx, dw = MODES[mode](with_gradients(lambda x, w: conv2d(x, w, stride, "VALID")))(
        tf.ones(input), tf.ones(filters), tf.ones(output)
    )
    assert y.shape == output
    np.testing.assert_array_equal(dx, np.zeros(input))
    np.testing.assert_array_equal(dw, np.zeros(filters))
    assert autotune.stats().runs == 0


def test_xla_gets_a_custom_call_and_shares_the_cache():
    conv2d(X, W, 1, "SAME")
    function = tf.function(lambda x: conv2d(x, W, 1, "SAME"), jit_compile=True)
    function(X)
    assert (autotune.stats().misses, autotune.stats().hits) == (1, 1)
    hlo = function.experimental_get_compiler_ir(X)()
    assert all(
        text in hlo
        for text in ('custom_call_target="convxla_convolution"', "u8[", "algorithm", "side_scale")
    )


def test_sizes_can_be_an_argument_of_a_compiled_function():
    function = tf.function(
        lambda sizes: conv2d_backprop_input(sizes, W, Y, 1, "SAME"), jit_compile=True
    )
    assert_close(function(tf.constant([2, 8, 8, 4])), tf.nn.conv2d_transpose(Y, W, X.shape, 1))


def test_dynamic_dimensions_lower_to_plain_hlo_and_warn_of_a_pin(capfd):
    x, w, _ = constants(Case.square(4, 6, 3, 5).tensors())

    def step(x, w, keep):
        with tf.GradientTape() as tape:
            x = tf.boolean_mask(x, keep)
            tape.watch([x, w])
            y = conv2d(x, w, 1, "SAME", algorithm="direct")
            loss = tf.reduce_sum(y * y)
        return y, *tape.gradient(loss, [x, w])

    keep = tf.constant([True, False, True, True])
    results = MODES["xla"](step)(x, w, keep)
    assert autotune.stats().runs == 0
    assert "ignores algorithm='direct'" in capfd.readouterr().err
    for actual, expected in zip(results, step(x, w, keep), strict=True):
        assert_close(actual, expected)


def test_no_stock_convolution_is_used():
    function = tf.function(with_gradients(lambda x, w: conv2d(x, w, 1, "SAME")))
    assert not any(
        op.startswith("Conv2D") for op in op_types(function.get_concrete_function(X, W, Y))
    )


@pytest.mark.parametrize("threads", [1, 2])
def test_32_convolutions_at_once_after_a_late_import(threads):
    run_python(
        """
        import concurrent.futures, sys
        import tensorflow as tf
        tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
        tf.config.threading.set_inter_op_parallelism_threads(32)
        tf.function(lambda x: x + 1, jit_compile=True)(tf.ones(3))
        import tf_convxla
        from reference import Case, assert_close

        cases = [Case.square(2, 20, 32, 16 + i % 8) for i in range(32)]
        tensors = [case.tensors(i) for i, case in enumerate(cases)]
        inputs = [(tf.constant(x), tf.constant(w)) for x, w, _ in tensors]
        one = lambda pair: tf_convxla.conv2d(*pair, 1, "SAME")
        many = lambda pairs: [one(pair) for pair in pairs]
        pool = concurrent.futures.ThreadPoolExecutor(32)
        compiled = tf.function(one, jit_compile=True)
        for run in (lambda: pool.map(one, inputs), lambda: pool.map(compiled, inputs),
                    lambda: tf.function(many)(inputs),
                    lambda: tf.function(many, jit_compile=True)(inputs)):
            tf_convxla.autotune.clear()
            for case, given, y in zip(cases, tensors, run(), strict=True):
                assert_close(y, case.solve("forward", *given))
            assert tf_convxla.autotune.stats().misses == 8
        transpose = tf.function(
            lambda sizes, w, y: tf_convxla.conv2d_transpose(y, w, sizes, 1), jit_compile=True)
        x, w, y = tensors[0]
        assert_close(transpose(tf.constant(x.shape), w, y),
                     cases[0].solve("backward_input", x, w, y))
        """,
        threads,
    )


def test_subnormal_results_are_flushed_on_a_thread_of_the_user_s_too():
    x, w = np.full((8, 64, 64, 32), 1e-20, "f"), np.full((1, 1, 32, 32), 1e-21, "f")
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1)
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        given = tf.compat.v1.placeholder("float32", x.shape)
        y = tf_convxla.conv2d(given, w, 1, "SAME")
        for _ in range(5):
            assert not session.run(y, {given: x}).any()
