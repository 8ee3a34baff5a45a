"""Export to TFLite and ONNX, with no stock_ops() around it."""

import keras
import numpy as np
import onnx.reference
import pytest
import tensorflow as tf
import tf2onnx

from tf_convxla import layers

X = np.random.default_rng(0).standard_normal((1, 8, 8, 3), np.float32)
SPEC = tf.TensorSpec(X.shape)


@pytest.fixture
def model():
    built = keras.Sequential(
        [
            keras.Input(batch_shape=X.shape),
            layers.Conv2D(4, 3, padding=1, activation="relu"),
            layers.DepthwiseConv2D(3),
        ]
    )
    built.predict(X, verbose=0)
    return built


def check_lite(content, model):
    lite = tf.lite.Interpreter(model_content=content)
    lite.allocate_tensors()
    lite.set_tensor(lite.get_input_details()[0]["index"], X)
    lite.invoke()
    result = lite.get_tensor(lite.get_output_details()[0]["index"])
    np.testing.assert_allclose(result, model(X), atol=1e-5)


def check_onnx(source, model):
    session = onnx.reference.ReferenceEvaluator(source)
    (result,) = session.run(None, {session.input_names[0]: X})
    np.testing.assert_allclose(result, model(X), atol=1e-5)


def test_a_model_converts_to_tflite(model, tmp_path):
    check_lite(tf.lite.TFLiteConverter.from_keras_model(model).convert(), model)
    model.export(str(tmp_path / "model.tflite"), format="litert", verbose=False)
    check_lite((tmp_path / "model.tflite").read_bytes(), model)


def test_a_model_converts_to_onnx(model, tmp_path):
    model.export(str(tmp_path / "model.onnx"), "onnx", verbose=False)
    check_onnx(str(tmp_path / "model.onnx"), model)
    check_onnx(tf2onnx.convert.from_function(tf.function(lambda x: model(x)), [SPEC])[0], model)


def test_what_has_our_ops_already_is_refused_in_one_line(model, tmp_path, capfd):
    model.export(tmp_path / "saved", verbose=False)
    traced = tf.function(lambda x: model(x)).get_concrete_function(SPEC)
    loaded = tf.saved_model.load(tmp_path / "saved")
    converter, broken = tf.lite.TFLiteConverter, tmp_path / "broken.onnx"
    for convert in (
        converter.from_saved_model(str(tmp_path / "saved")).convert,
        converter.from_concrete_functions([traced], model).convert,
        lambda: tf2onnx.convert.from_function(loaded.serve, [SPEC], output_path=str(broken)),
    ):
        with pytest.raises(ValueError, match=r"^Convxla[^\n]*stock_ops\(\)[^\n]*$"):
            convert()
    assert not broken.exists()
    assert "Convxla" not in capfd.readouterr().err
