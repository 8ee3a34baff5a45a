"""Classifies a photograph with a pretrained ResNet-18 in plain Keras, before and after enable().

Usage: python -m examples.resnet18 [PHOTOGRAPH]. The weights come from huggingface.co.
"""

from __future__ import annotations

import statistics
import sys
import timeit
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from huggingface_hub import hf_hub_download
from keras import layers
from PIL import Image, ImageOps
from safetensors.numpy import load_file
from sklearn.datasets import load_sample_image

import tf_convxla


def resnet18(weights: dict[str, Any]) -> keras.Model:
    def loaded(layer: keras.Layer, x: Any, *values: np.ndarray) -> Any:
        y = layer(x)
        layer.set_weights(values)
        return y

    def unit(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        kernel = weights[f"{conv}.weight"].transpose(2, 3, 1, 0)
        size, _, _, width = kernel.shape
        x = layers.ZeroPadding2D(size // 2)(x) if size > 1 else x
        x = loaded(layers.Conv2D(width, size, stride, use_bias=False), x, kernel)
        parts = (
            weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        return loaded(layers.BatchNormalization(epsilon=1e-5), x, *parts)

    inputs = keras.Input((224, 224, 3))
    x = layers.ReLU()(unit(inputs, "conv1", "bn1", 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D()(x))
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        halves = f"{block}.downsample.0.weight" in weights
        y = layers.ReLU()(unit(x, f"{block}.conv1", f"{block}.bn1", 1 + halves))
        shortcut = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = layers.ReLU()(unit(y, f"{block}.conv2", f"{block}.bn2") + shortcut)
    x = layers.GlobalAveragePooling2D()(x)
    x = loaded(layers.Dense(1000, "softmax"), x, weights["fc.weight"].T, weights["fc.bias"])
    return keras.Model(inputs, x)


def classify(label: str, network: Any, x: tf.Tensor) -> tuple[float, list[int]]:
    """Prints and gives the median time of a call, and the five likeliest classes."""
    seconds = statistics.median(timeit.repeat(lambda: network(x), number=1, repeat=41))
    probabilities, classes = (values[0].numpy() for values in tf.math.top_k(network(x), 5))
    top = ", ".join(f"{c} ({p:.1%})" for c, p in zip(classes, probabilities, strict=True))
    print(f"{label:15} {seconds * 1e3:5.1f} ms; ImageNet classes {top}")
    return seconds, classes.tolist()


def main() -> None:
    photograph = (
        Image.open(sys.argv[1])
        if sys.argv[1:]
        else Image.fromarray(load_sample_image("flower.jpg"))
    )
    pixels = np.asarray(ImageOps.fit(photograph.convert("RGB"), (224, 224))) / 255
    x = tf.constant([(pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]], tf.float32)
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    network = tf.function(resnet18(weights))
    before, expected = classify("before enable()", network, x)
    tf_convxla.enable()
    after, actual = classify("after enable()", network, x)
    if actual != expected:
        raise SystemExit("The top five differ.")
    print(f"The top five are the same, {before / after:.1f} times as fast.")


if __name__ == "__main__":
    main()
