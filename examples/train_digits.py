"""Trains one small CNN on scikit-learn's handwritten digits, with our layers and stock ones."""

from __future__ import annotations

import statistics
import time
from typing import Any

import keras
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tf_convxla

EPOCHS, BATCH = 4, 32


def build(conv2d: Any) -> Any:
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            keras.layers.UpSampling2D(2, interpolation="bilinear"),
            conv2d(32, 3, padding="same", activation="relu"),
            conv2d(64, 3, padding="same", activation="relu"),
            conv2d(64, 3, padding="same", activation="relu"),
            keras.layers.MaxPooling2D(4),
            keras.layers.Flatten(),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def main() -> None:
    digits = load_digits()
    images = (digits.images[..., np.newaxis] / 16).astype(np.float32)
    train_x, test_x, train_y, test_y = train_test_split(
        images, digits.target, train_size=45 * BATCH, random_state=0
    )
    models = {
        "tf_convxla": build(tf_convxla.layers.Conv2D),
        "stock Keras": build(keras.layers.Conv2D),
    }
    times: dict[str, list[float]] = {name: [] for name in models}
    # The two take turns on the same batches, so that a busy machine slows both alike.
    for _ in range(EPOCHS):
        for first in range(0, len(train_x), BATCH):
            for name, model in models.items():
                start = time.perf_counter()
                model.train_on_batch(train_x[first : first + BATCH], train_y[first : first + BATCH])
                times[name].append(time.perf_counter() - start)
    steps = {name: statistics.median(seconds) for name, seconds in times.items()}
    for name, model in models.items():
        accuracy = model.evaluate(test_x, test_y, verbose=0)[1]
        print(f"{name:12} test accuracy {accuracy:.1%}, {steps[name] * 1e3:.1f} ms a step")
        if accuracy < 0.9:
            raise SystemExit(f"{name} did not learn")
    print(f"tf_convxla is {steps['stock Keras'] / steps['tf_convxla']:.2f} times as fast.")


if __name__ == "__main__":
    main()
