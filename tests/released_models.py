"""The models behind some files in tests/data, and their inputs."""

import keras
import numpy as np
from keras import layers

INPUTS = {
    name: np.sin(np.arange(2 * np.prod(shape), dtype=np.float32) ** 1.1).reshape(2, *shape)
    for name, shape in {"image": (12, 12, 3), "sound": (20, 6), "volume": (4, 4, 4, 5)}.items()
}


def tuned_model():
    """Its tuning file is model_autotune_v1.json, from inference and training on tuned_images()."""
    image = keras.Input((32, 32, 3))
    x = layers.Conv2D(32, 5, 2, use_bias=False)(layers.ZeroPadding2D(2)(image))
    x = layers.MaxPooling2D(3, 1, "same")(layers.ReLU()(layers.BatchNormalization()(x)))
    y = layers.Conv2D(32, 3, padding="same", activation="relu")(x)
    x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(32, 3, padding="same")(y)) + x)
    x = layers.Conv2D(64, 1, 2, activation="silu")(x)
    x = layers.ReLU(6)(layers.BatchNormalization()(layers.DepthwiseConv2D(3, padding="same")(x)))
    x = layers.Conv2D(96, 3, padding="same", dilation_rate=2, groups=2)(x)
    x = layers.Conv2DTranspose(16, 2, 2)(layers.Dense(48, "gelu")(x))
    x = layers.Conv1D(64, 3, activation="relu")(layers.Reshape((256, 16))(x))
    x = layers.Conv1D(64, 3, padding="causal", dilation_rate=2)(x)
    return keras.Model(image, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))


def tuned_images():
    return np.ones((2, 32, 32, 3), np.float32)
