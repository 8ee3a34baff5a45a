"""quantize(), its layers and their ops."""

from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from calls import op_types, run_python
from keras import layers
from reference import Case, random_case, relative_error
from sklearn.datasets import load_digits

import tf_convxla
from tf_convxla import _engine, autotune
from tf_convxla._library import ops
from tf_convxla._quantize import calibration, selection
from tf_convxla._quantize.layers import Quantized, QuantizedWeights

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.standard_normal((24, 12, 12, 3)).astype(np.float32)


def with_statistics(model):
    for number, layer in enumerate(model._flatten_layers()):
        if isinstance(layer, layers.BatchNormalization | layers.Conv2D):
            random = np.random.default_rng(number)
            for weight in (w for w in layer.weights if len(w.shape) == 1):
                weight.assign(weight + random.uniform(0, 0.3, weight.shape))
    return model


def varied():
    """Every kind of unit, with a nested model and two results."""
    keras.utils.set_random_seed(0)
    inner = keras.Sequential(
        [
            keras.Input((None, None, 16)),
            layers.ZeroPadding2D(((0, 1), (1, 1))),
            layers.DepthwiseConv2D(3, 2, name="same_name"),
            layers.BatchNormalization(),
            layers.ReLU(6),
        ]
    )
    image = keras.Input((None, None, 3))
    x = layers.Conv2D(16, 3, padding="same", name="same_name")(image)
    x = layers.Activation("silu")(layers.BatchNormalization()(x))
    x = layers.MaxPooling2D(2, 1)(layers.ZeroPadding2D()(x))
    y = tf_convxla.layers.Conv2D(16, 3, padding=2, dilation_rate=2, groups=2)(x)
    x = keras.ops.relu(layers.BatchNormalization()(y) + x)
    x = layers.Concatenate()([inner(x), layers.Conv2D(8, 1, activation="tanh")(inner(x))])
    x = layers.LeakyReLU(0.1)(layers.BatchNormalization()(layers.Dropout(0.5)(x)))
    x = layers.AveragePooling2D(2)(layers.MaxPooling2D(3, 1, "same")(x))
    scores = layers.Dense(5)(layers.GlobalAveragePooling2D()(x))
    return with_statistics(keras.Model(image, {"features": x, "scores": scores}))


@pytest.fixture(scope="module")
def pair():
    model = varied()
    return model, tf_convxla.quantize(model, IMAGES[:16])


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual["features"], expected["features"])
    # These come from a stock layer, whose last bits differ between eager mode and a graph.
    np.testing.assert_allclose(actual["scores"], expected["scores"], atol=1e-5)


def test_it_is_close_and_int8_from_end_to_end(pair):
    model, small = pair
    for images in (IMAGES[16:], IMAGES[:3, :9, :11]):
        actual, expected = small(images), model(images)
        for key in expected:
            assert actual[key].dtype == tf.float32
            assert 0 < relative_error(actual[key], expected[key]) < 0.05
    assert not any(layer.name.startswith("to_") for layer in small.layers)
    assert [type(layer) for layer in small.layers if layer.weights] == [
        QuantizedWeights,
        layers.Dense,
    ]
    filters = [layer for layer in small.layers if getattr(layer, "filter_shape", None)]
    assert [layer.float_filter for layer in filters] == [True] + [False] * 5


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("size", [(9,), (5, 7), (2, 3, 4)])
def test_a_small_global_average_is_in_int8(size, keepdims, tmp_path):
    keras.utils.set_random_seed(0)
    convolution = getattr(layers, f"Conv{len(size)}D")(40, 1, activation="relu")
    average = getattr(layers, f"GlobalAveragePooling{len(size)}D")(keepdims=keepdims)
    model = keras.Sequential([keras.Input((*size, 8)), convolution, average])
    x = RANDOM.standard_normal((16, *size, 8)).astype(np.float32)
    tf_convxla.quantize(model, x).save(tmp_path / "small.keras")
    small = keras.models.load_model(tmp_path / "small.keras")
    assert type(small.layers[-1]) is Quantized and small.layers[-1].filter_shape == (*size, 40, 1)
    assert small(x).shape == model(x).shape
    assert relative_error(small(x), model(x)) < 0.02
    with tf_convxla.stock_ops():
        assert relative_error(tf.function(small)(x), model(x)) < 0.02


def test_the_ops_agree_with_stock_arithmetic(pair):
    _, small = pair
    with tf_convxla.stock_ops():
        exported = tf.function(small).get_concrete_function(IMAGES)
    assert not any(op.startswith("Convxla") for op in op_types(exported))
    assert relative_error(small(IMAGES)["features"], exported(IMAGES)["features"]) < 2e-3


def test_predict_enable_and_kept_filters(pair):
    _, small = pair
    expected = small(IMAGES)
    assert_same(small.predict(IMAGES, verbose=0), expected)
    with tf_convxla.enable():
        function = tf.function(small)
        for _ in range(3):
            np.testing.assert_array_equal(function(IMAGES)["features"], expected["features"])
        assert autotune.stats().kept_filters >= 4


def test_it_saves_and_loads_in_another_process(pair, tmp_path):
    _, small = pair
    small.save(tmp_path / "small.keras")
    small.export(str(tmp_path / "saved"), verbose=False)
    np.savez(tmp_path / "data.npz", images=IMAGES, **small(IMAGES))
    script = """
        import sys, keras, numpy as np, tensorflow as tf, tf_convxla
        folder = sys.argv[1]
        data, saved = np.load(f"{folder}/data.npz"), tf.saved_model.load(f"{folder}/saved")
        for model in keras.models.load_model(f"{folder}/small.keras"), saved.serve:
            assert np.array_equal(model(data["images"])["features"], data["features"])
        """
    run_python(script, tmp_path)


def test_the_original_is_unchanged_and_shares_nothing(capsys):
    model = varied()
    before = model.to_json(), model.get_weights()
    data = tf.data.Dataset.from_tensor_slices((IMAGES, np.zeros(len(IMAGES)))).batch(8)
    small = tf_convxla.quantize(model, data)
    assert model.to_json() == before[0]
    assert all(map(np.array_equal, model.get_weights(), before[1]))
    assert not {*map(id, model.weights)} & {*map(id, small.weights)}
    report = capsys.readouterr().out
    assert "3/3" in report and "Conv2D+BatchNormalization+Add+Relu" in report
    assert "it has no int8 form" in report
    assert ("no speed-up" in report) != _engine.call("cpu_info")["int8_dot_products"]


def test_a_layer_that_int8_would_spoil_stays_float(capsys):
    """It wants channels that are a thousand times smaller than their neighbour."""
    model = keras.Sequential(
        [keras.Input((6, 6)), layers.Conv1D(8, 1), layers.Conv1D(4, 2, padding="causal")]
    )
    model.layers[0].kernel.assign(model.layers[0].kernel * np.float32([[0]] + [[1]] * 5))
    x = RANDOM.standard_normal((16, 6, 6)).astype(np.float32) * np.float32([1000] + [1] * 5)
    small = tf_convxla.quantize(model, [x])
    assert "its error would be too large" in capsys.readouterr().out
    kinds = [type(layer) for layer in small.layers[1:] if type(layer) is not QuantizedWeights]
    assert kinds == [layers.Conv1D, Quantized, Quantized]
    assert relative_error(small(x), model(x)) < 0.03


@pytest.mark.parametrize("is_convolved", [True, False], ids=["input", "side input"])
def test_a_value_whose_rounding_spoils_the_model_stays_float(is_convolved, capsys):
    """Its signal rides on an offset, which hides the error from each layer's own."""
    keras.utils.set_random_seed(0)
    image = keras.Input((12, 12, 3), batch_size=4)
    x = layers.Conv2D(8, 1, bias_initializer=keras.initializers.Constant(100))(image)
    x = layers.MaxPooling2D(2, 1)(x)
    source = x if is_convolved else layers.Conv2D(8, 2)(image)
    identity = keras.initializers.Constant(np.eye(8)[None, None])
    y = layers.Conv2D(8, 1, kernel_initializer=identity, name="reader")(source) + x
    y = layers.Rescaling(1, -100 * (1 + is_convolved))(y)
    model = keras.Model(image, layers.Conv2D(8, 1, name="last")(y))
    small = tf_convxla.quantize(model, np.split(IMAGES, 6))
    assert "would make much of the model's error" in capsys.readouterr().out
    assert small.get_layer("reader").float_filter == is_convolved
    assert not small.get_layer("last").float_filter
    assert relative_error(small(IMAGES[:4]), model(IMAGES[:4])) < 0.03


@pytest.mark.parametrize("number", range(5))
def test_any_value_can_stay_float(pair, number):
    model, _ = pair
    with mock.patch.object(selection, "fragile_values", lambda _, grids, __: [list(grids)[number]]):
        small = tf_convxla.quantize(model, IMAGES[:16])
    actual, expected = tf.function(small)(IMAGES[16:]), model(IMAGES[16:])
    assert relative_error(actual["features"], expected["features"]) < 0.05


def test_a_model_s_own_randomness_is_not_blamed_on_rounding():
    class Noise(keras.Layer):
        def call(self, x):
            return x + tf.random.normal(tf.shape(x))

    keras.utils.set_random_seed(0)
    convolutions = [layers.Conv2D(8, 1) for _ in range(6)]
    model = keras.Sequential([keras.Input((12, 12, 3)), *convolutions, Noise()])
    small = tf_convxla.quantize(model, IMAGES)
    assert sum(getattr(layer, "float_filter", False) for layer in small.layers) == 1


def test_new_weights_take_effect_in_a_function_that_has_kept_its_filters():
    models = [varied(), varied()]
    models[1].layers[1].kernel.assign(-models[1].layers[1].kernel)
    small, other = (tf_convxla.quantize(model, IMAGES[:8]) for model in models)
    twin = keras.models.clone_model(small)
    twin.set_weights(other.get_weights())
    function = tf.function(small)
    before = [function(IMAGES) for _ in range(4)][-1]
    small.set_weights(other.get_weights())
    assert_same(function(IMAGES), twin(IMAGES))
    assert not np.array_equal(function(IMAGES)["features"], before["features"])


@pytest.mark.parametrize("pooled", [True, False])
def test_large_dense_layers_are_int8(pooled):
    keras.utils.set_random_seed(0)
    image = keras.Input((4, 4, 3))
    x = layers.Conv2D(200, 3, activation="relu")(image)
    x = layers.GlobalAveragePooling2D()(x) if pooled else x
    y = layers.Dense(200)(layers.Dense(300, "selu")(layers.Dense(300, "gelu")(x))) + x
    y = layers.Dense(200, "softmax")(y)
    model, images = with_statistics(keras.Model(image, y)), IMAGES[:, :4, :4]
    small = tf_convxla.quantize(model, images)
    assert not any(isinstance(layer, layers.Dense) for layer in small.layers)
    assert 0 < relative_error(small(images), model(images)) < 0.03
    with tf_convxla.stock_ops():
        in_floats = small(images)
    assert relative_error(small(images), in_floats) < 5e-3


@pytest.mark.parametrize("outputs", [3, 16, 24, 40, 50, 64, 100])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_an_int8_result_is_rounded_to_even_and_saturates(dtype, outputs, instruction_set):
    x, w = RANDOM.integers(-9, 10, (2, 23, 3)), RANDOM.integers(-9, 10, (2, 3, outputs))
    scale = np.resize(np.float32([0.5, 1.5, np.nan, 3e9, -3e9]), outputs)
    bias = np.arange(outputs, dtype=np.float32) - 20
    sums = x[:, :-1] @ w[0] + x[:, 1:] @ w[1]
    actual = ops.convxla_quantized(
        *(x.astype(dtype), [w.astype(dtype)], scale, bias, []),
        out_type=tf.int8,
        strides=[1],
        dilations=[1],
        padding="VALID",
    )
    np.testing.assert_array_equal(
        actual, np.nan_to_num(np.rint(sums * scale + bias)).clip(-128, 127)
    )


@pytest.mark.parametrize("channel", [1, 21])
@pytest.mark.parametrize("term", ["scale", "bias"])
@pytest.mark.parametrize("value", [0.25, 1e6, 3e9, -3e9, np.nan])
def test_one_extreme_term_among_small_ones_saturates(value, term, channel, instruction_set):
    x, w = RANDOM.integers(-99, 100, (1, 23, 16)), RANDOM.integers(-99, 100, (1, 16, 22))
    terms = {"scale": np.full(22, 1 / 128, np.float32), "bias": np.zeros(22, np.float32)}
    terms[term][channel] = value
    actual = ops.convxla_quantized(
        *(x.astype("int8"), [w.astype("int8")], *terms.values(), []),
        out_type=tf.int8,
        strides=[1],
        dilations=[1],
        padding="VALID",
    )
    exact = x @ w[0] * terms["scale"] + terms["bias"]
    np.testing.assert_array_equal(actual, np.nan_to_num(np.rint(exact)).clip(-128, 127))


@pytest.mark.parametrize(
    ("size", "shapes", "message"),
    [(67, [[2], [1]], "end before tensor 1"), (1, [[2], [0]], "tensor 0"), (99, [[2]], "length")],
)
def test_unpacking_stays_within_its_bytes(size, shapes, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        ops.convxla_unpack(np.zeros(size, np.int8), [tf.int8, tf.float32], shapes)


@pytest.mark.parametrize("groups", [1, 2])
def test_the_bias_makes_up_for_a_filter_s_rounding(groups):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((9, 64)), layers.Conv1D(6, 1, groups=groups)])
    # These lie on a grid with a step of 1, so only the weights are rounded.
    x = np.broadcast_to(np.linspace(0, 255, 64).round().astype(np.float32), (4, 9, 64))
    with mock.patch.object(calibration, "grid_for", return_value=calibration.Grid(1.0, -128)):
        small = tf_convxla.quantize(model, [x])
    assert relative_error(small(x), model(x)) < 1e-5


def test_mixed_precision_and_several_inputs():
    left, right = keras.Input((5, 5, 3), name="left"), keras.Input((5, 5, 4), name="right")
    y = layers.Conv2D(4, 3, padding="same", dtype="mixed_bfloat16")(left)
    model = keras.Model(
        {"left": left, "right": right}, layers.Add(dtype="mixed_bfloat16")([y, right])
    )
    batch = {"left": IMAGES[:, :5, :5], "right": IMAGES[:, :5, :5, [0, 1, 2, 0]]}
    result = tf_convxla.quantize(model, iter([batch]))(batch)
    assert result.dtype == tf.bfloat16 and relative_error(result, model(batch)) < 0.03


class Subclassed(keras.Model):
    def call(self, x):
        return x


@pytest.mark.parametrize(
    ("make", "batches", "message"),
    [
        (varied, [], "is empty"),
        (varied, [IMAGES[:0]], "is empty"),
        (varied, [IMAGES, np.full_like(IMAGES, np.nan)], "batch 2 has values that are not finite"),
        (varied, [np.sign(IMAGES) * 3e38], "gives values that are not finite"),
        (varied, [IMAGES[0]], r"has the shape \(12, 12, 3\)"),
        (varied, tf.data.Dataset.from_tensors(IMAGES).repeat(), "never ends"),
        (varied, 7, "an iterable of batches"),
        (Subclassed, [IMAGES], "cannot walk"),
        (lambda: keras.Sequential([layers.Conv2D(2, 1)]), [IMAGES], "cannot walk"),
        (
            lambda: keras.Sequential([keras.Input([3]), layers.Dense(2)]),
            [],
            "no channels-last conv",
        ),
        (lambda: abs, [IMAGES], "must be a Keras model"),
    ],
)
def test_errors(make, batches, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tf_convxla.quantize(make(), batches)


def test_a_grid_has_zero_and_leaves_out_a_rare_outlier():
    values = np.append(RANDOM.random(1_000_000), 8).astype(np.float32)
    grid = calibration.grid_for(np.bincount(values.view(np.uint32) >> 19, None, 1 << 13))
    assert grid.zero == -128 and 1 <= 255 * grid.step < 6


def test_a_trained_network_loses_under_one_percent():
    keras.utils.set_random_seed(0)
    digits = load_digits()
    x, y = digits.images[..., None].astype(np.float32) / 16, digits.target
    image = keras.Input((8, 8, 1))
    features = layers.ReLU()(layers.BatchNormalization(momentum=0.8)(layers.Conv2D(16, 3)(image)))
    branch = layers.DepthwiseConv2D(3, padding="same", activation="relu")(features)
    features = layers.ReLU()(layers.Conv2D(16, 1)(branch) + features)
    scores = layers.Flatten()(layers.Conv2D(10, 3)(layers.MaxPooling2D()(features)))
    model = keras.Model(image, scores)
    model.compile(keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(True))
    model.fit(x[:1200], y[:1200], epochs=6, verbose=0)
    small = tf_convxla.quantize(model, x[:128])
    before, after = (np.mean(np.argmax(m(x[1200:]), 1) == y[1200:]) for m in (model, small))
    assert before > 0.85 and after > before - 0.01


def convolve(case, x, w, padding_value):
    depthwise = case.groups == case.channels == case.out_channels
    return ops.convxla_quantized(
        *(x, [w.reshape(*case.filter, -1, 1) if depthwise else w], [1.0], [0.0], []),
        out_type=tf.float32,
        padding_value=padding_value,
        strides=case.stride,
        dilations=case.dilation,
        padding="EXPLICIT",
        explicit_paddings=np.ravel(case.pads).tolist(),
        depthwise=depthwise,
    )


@pytest.mark.parametrize("limit", [256 << 20, 0])
def test_padding_has_its_value_exactly(instruction_set, limit):
    autotune.configure(level=0, workspace_limit=limit)
    cases = [random_case(seed, ("i8",)) for seed in range(30)]
    cases += [
        Case.square(2, 19, 35, 35, f, s, groups=35, dtype="i8") for f in (3, 5) for s in (1, 2)
    ]
    for seed, case in enumerate(case for case in cases if not case.channels_first):
        (x, w, y), padding = case.tensors(), (-128, 127, -3)[seed % 3]
        shifted = case.solve("forward", x.astype(int) - padding, w, y)
        expected = shifted + padding * w.reshape(-1, case.out_channels).sum(0, dtype=int)
        np.testing.assert_array_equal(convolve(case, x, w, padding), expected, case.text("fused"))
    chosen = {record.algorithm for record in autotune.results()}
    assert chosen >= {"direct", "depthwise"} if limit else chosen == {"naive"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"padding_value": 128}, "must be an int8"),
        ({"activation": "swish!"}, "swish!"),
        ({"scale": [1.0] * 3}, "Incompatible shapes"),
        ({"input": np.ones([1, 4, 2], np.float32)}, "takes int8"),
    ],
)
def test_the_op_refuses_what_does_not_fit(changes, message):
    arguments = {
        "input": np.ones([1, 4, 2], np.int8),
        "filter": [np.ones([1, 2, 2], np.int8)],
        "side_input": [],
        **dict.fromkeys(("scale", "bias"), (1.0,)),
        **dict.fromkeys(("strides", "dilations"), (1,)),
    }
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        ops.convxla_quantized(out_type=tf.int8, padding="VALID", **arguments | changes)
