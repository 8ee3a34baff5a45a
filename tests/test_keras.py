"""The layers, and models made of them: training, saving, export and distribution."""

import json
import socket

import keras
import numpy as np
import pytest
import tensorflow as tf
from calls import finish, run_python, start_python, traced
from reference import Case, assert_close, relative_error

import tf_convxla
from tf_convxla import autotune, layers

X = np.random.default_rng(0).standard_normal((4, 11, 10, 4)).astype("f")
STOCK_ARGUMENTS = [
    ("Conv2D", (6, 3), {"activation": "relu"}),
    ("Conv2D", (6, (2, 3), 2, "same"), {"activation": "gelu", "groups": 2}),
    ("Conv2D", (6, 3), {"dilation_rate": 2, "use_bias": False, "activation": "leaky_relu"}),
    ("DepthwiseConv2D", (3, 2, "same"), {"depth_multiplier": 2, "activation": "relu6"}),
    ("SeparableConv2D", (6, 3), {"dilation_rate": 2, "depth_multiplier": 2, "activation": "elu"}),
    ("Conv2DTranspose", (6, 3, 2, "same"), {"activation": "relu"}),
    ("Conv2DTranspose", (6, 2, 3), {}),
    ("Conv2DTranspose", (6, 3, 2), {"output_padding": 1}),
    ("Conv2DTranspose", (6, 3, 2, "same"), {"output_padding": 1}),
    ("Conv2DTranspose", (6, 3), {"dilation_rate": 2, "padding": "same"}),
]


def network(module, size=(11, 10), seed=1, **options):
    keras.utils.set_random_seed(seed)
    return keras.Sequential(
        [
            keras.Input((*size, 4)),
            module.Conv2D(8, 3, activation="relu", **options),
            module.DepthwiseConv2D(3, 2, "same"),
            module.SeparableConv2D(8, 3, padding="same", activation="elu"),
            module.Conv2DTranspose(4, 3, 2),
            keras.layers.GlobalAveragePooling2D(dtype="float32"),
        ]
    )


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
@pytest.mark.parametrize(("name", "arguments", "keywords"), STOCK_ARGUMENTS)
def test_layers_take_the_stock_arguments_and_weights(name, arguments, keywords, layout):
    stock = getattr(keras.layers, name)(*arguments, bias_initializer="normal", **keywords)
    stock.build(X.shape)
    # Without oneDNN, only XLA has a dilated transpose for CPUs.
    expected = traced(stock, jit_compile=True)(X).numpy()
    x = X
    if layout == "channels_first":
        x, expected = np.moveaxis(X, -1, 1), np.moveaxis(expected, -1, 1)
    layer = getattr(layers, name)(*arguments, data_format=layout, **keywords)
    assert layer(keras.Input(x.shape[1:])).shape[1:] == expected.shape[1:]
    layer.set_weights(stock.get_weights())
    assert_close(layer(x), expected)
    assert_close(
        type(layer).from_config(stock.get_config()).compute_output_shape(X.shape),
        stock.compute_output_shape(X.shape),
    )


@pytest.mark.parametrize("activation", ["silu", "gelu", "hard_silu", "sigmoid", "tanh"])
def test_a_curve_is_fused_and_training_does_not_convolve_twice(activation):
    stock, ours = (module.Conv2D(6, 3, activation=activation) for module in (keras.layers, layers))
    expected = stock(X)
    ours.build(X.shape)
    ours.set_weights(stock.get_weights())
    assert_close(ours(X), expected)
    assert autotune.results()[0].problem.endswith(f"act={activation}")

    def gradient(layer):
        with tf.GradientTape() as tape:
            y = layer(X)
        return tape.gradient(y, layer.kernel)

    autotune.clear()
    assert_close(gradient(ours), gradient(stock))
    assert autotune.stats().runs == 2


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_a_loss_still_sees_the_logits_of_a_fused_sigmoid(run_eagerly):
    layer = layers.Conv2D(1, 1, activation="sigmoid", kernel_initializer="ones")
    model = keras.Sequential([keras.Input((2, 2, 4)), layer])
    model.compile(loss="binary_crossentropy", run_eagerly=run_eagerly)
    loss = model.evaluate(np.full((1, 2, 2, 4), 10.0), np.zeros((1, 2, 2, 1)), verbose=0)
    assert loss == pytest.approx(40)  # From a probability it would be 16.


def test_what_the_stock_layers_refuse():
    case = Case(4, (11, 10), 4, 6, (3, 3), (2, 2), (2, 1), ((1, 2), (0, 1)), groups=2)
    options = {
        "strides": 2,
        "dilation_rate": (2, 1),
        "padding": case.pads,
        "groups": 2,
        "use_bias": False,
    }
    x, w, y = case.tensors()
    for layer, given, kind in (
        (layers.Conv2D(6, 3, **options), x, "forward"),
        (layers.Conv2DTranspose(4, 3, output_padding=(1, 0), **options), y, "backward_input"),
    ):
        layer = type(layer).from_config(json.loads(json.dumps(layer.get_config())))
        layer.build(given.shape)
        layer.set_weights([w])
        assert_close(layer(given), case.solve(kind, x, w, y))


@pytest.mark.parametrize("jit_compile", [False, True])
def test_fit_matches_stock(jit_compile):
    models = [network(layers), network(keras.layers)]
    for model, jit in zip(models, (jit_compile, False), strict=True):
        model.compile("sgd", "mse", jit_compile=jit)
        model.fit(X, X[:, 0, 0], batch_size=3, epochs=2, shuffle=False, verbose=0)
    assert_close(*(model.predict(X, verbose=0) for model in models))
    assert autotune.stats().runs > 40


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision(policy):
    expected = network(keras.layers)(X)
    keras.mixed_precision.set_global_policy(policy)
    try:
        model = network(layers)
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert relative_error(model(X), expected) < 0.03
    model.compile("adam", "mse")
    losses = model.fit(X, X[:, 0, 0], epochs=4, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    assert all("f16" in record.problem for record in autotune.results())


def test_keras_and_saved_model_round_trips(tmp_path):
    model = network(layers, (None, None), padding=((1, 0), (2, 1)), strides=2, dilation_rate=2)
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "saved", verbose=False)
    expected = model(X)
    autotune.clear()
    assert_close(keras.models.load_model(tmp_path / "model.keras")(X), expected)
    loaded = tf.saved_model.load(tmp_path / "saved")
    assert_close(loaded.serve(X), expected)
    assert autotune.stats().runs == 10


def test_export_under_stock_ops_needs_no_package(tmp_path):
    model = network(layers, padding=1, strides=2, dilation_rate=2)
    module = tf.Module()
    module.model, inner = model, tf.function(model)
    module.serve = tf.function(lambda x: inner(x))
    np.savez(tmp_path / "data", x=X, y=module.serve(X))
    model.predict(X, verbose=0)
    with tf_convxla.stock_ops():
        model.export(tmp_path / "keras", verbose=False)
        tf.saved_model.save(module, tmp_path / "module")
        (tmp_path / "model.tflite").write_bytes(
            tf.lite.TFLiteConverter.from_keras_model(model).convert()
        )
    autotune.clear()
    module.serve(X)
    assert autotune.stats().runs == 5
    run_python(
        """
        import sys, numpy as np, tensorflow as tf
        folder = sys.argv[1]
        x, y = np.load(folder + "/data.npz").values()
        for name in ("keras", "module"):
            loaded = tf.saved_model.load(f"{folder}/{name}")
            np.testing.assert_allclose(loaded.serve(x), y, atol=1e-5)
        lite = tf.lite.Interpreter(folder + "/model.tflite")
        lite.allocate_tensors()
        lite.set_tensor(lite.get_input_details()[0]["index"], x[:1])
        lite.invoke()
        result = lite.get_tensor(lite.get_output_details()[0]["index"])
        np.testing.assert_allclose(result, y[:1], atol=1e-5)
        assert "tf_convxla" not in sys.modules
        """,
        tmp_path,
    )


DISTRIBUTED_STEP = """
    import sys, numpy as np, tensorflow as tf
    if sys.argv[1] == "mirrored":
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        split = 4  # The second gets nothing.
    else:
        strategy, split = tf.distribute.MultiWorkerMirroredStrategy(), 3
    import tf_convxla
    from reference import Case, assert_close

    x, start, _ = Case.square(4, 8, 3, 5).tensors()
    def gradient(x, w):
        with tf.GradientTape() as tape:
            tape.watch(w)
            loss = tf.reduce_sum(tf_convxla.fused_conv2d(x, w, 1, "SAME", activation="relu") ** 2)
        return tape.gradient(loss, w)
    with strategy.scope():
        w = tf.Variable(start)
    parts = strategy.experimental_distribute_values_from_function(
        lambda replica: tf.constant(np.split(x, [split])[replica.replica_id_in_sync_group]))
    step = tf.function(lambda xs: strategy.reduce("SUM", strategy.run(gradient, (xs, w)), None))
    assert_close(step(parts), gradient(x, tf.constant(start)))
"""


def test_mirrored_strategy_with_an_empty_replica():
    run_python(DISTRIBUTED_STEP, "mirrored")


def test_two_workers_on_loopback():
    with (
        socket.create_server(("127.0.0.1", 0)) as first,
        socket.create_server(("127.0.0.1", 0)) as second,
    ):
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    workers = [
        start_python(
            DISTRIBUTED_STEP,
            "workers",
            TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}),
        )
        for i in range(2)
    ]
    try:
        for worker in workers:
            finish(worker)
    finally:
        for worker in workers:
            worker.kill()
