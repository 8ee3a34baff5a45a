"""Classifies a photograph with a pretrained ResNet-18, through tf_convxla.conv2d and stock ops.

Usage: python -m examples.resnet18 [PHOTOGRAPH]. The weights come from huggingface.co.
"""

from __future__ import annotations

import functools
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file
from sklearn.datasets import load_sample_image

import tf_convxla


def resnet18(conv2d: Callable[..., tf.Tensor], weights: dict[str, Any], x: tf.Tensor) -> tf.Tensor:
    def layer(x: tf.Tensor, conv: str, norm: str, stride: int = 1) -> tf.Tensor:
        """A convolution with its batch norm folded in."""
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        kernel = weights[f"{conv}.weight"].transpose(2, 3, 1, 0) * scale
        pad = [kernel.shape[0] // 2] * 2
        y = conv2d(x, kernel, stride, [[0, 0], pad, pad, [0, 0]])
        return tf.nn.bias_add(y, weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale)

    x = tf.nn.relu(layer(x, "conv1", "bn1", 2))
    x = tf.nn.max_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, "VALID")
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        halves = f"{block}.downsample.0.weight" in weights
        y = tf.nn.relu(layer(x, f"{block}.conv1", f"{block}.bn1", 1 + halves))
        shortcut = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = tf.nn.relu(layer(y, f"{block}.conv2", f"{block}.bn2") + shortcut)
    return tf.nn.softmax(tf.reduce_mean(x, [1, 2]) @ weights["fc.weight"].T + weights["fc.bias"])


def main() -> None:
    photograph = (
        Image.open(sys.argv[1])
        if sys.argv[1:]
        else Image.fromarray(load_sample_image("flower.jpg"))
    )
    pixels = np.asarray(ImageOps.fit(photograph.convert("RGB"), (224, 224))) / 255
    x = tf.constant([(pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]], tf.float32)
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    networks = {
        name: tf.function(functools.partial(resnet18, conv2d, weights), autograph=False)
        for name, conv2d in (("tf_convxla", tf_convxla.conv2d), ("stock", tf.nn.conv2d))
    }
    times: dict[str, list[float]] = {name: [] for name in networks}
    for _ in range(15):
        for name, network in networks.items():
            start = time.perf_counter()
            network(x)
            times[name].append(time.perf_counter() - start)
    rankings = []
    for name, network in networks.items():
        probabilities, classes = (values[0].numpy() for values in tf.math.top_k(network(x), 5))
        top = ", ".join(
            f"{label} ({p:.1%})" for label, p in zip(classes, probabilities, strict=True)
        )
        print(f"{name:10} {statistics.median(times[name]) * 1e3:5.1f} ms; ImageNet classes {top}")
        rankings.append(classes.tolist())
    if rankings[0] != rankings[1]:
        raise SystemExit("The top five differ.")
    print("The top five are the same.")


if __name__ == "__main__":
    main()
