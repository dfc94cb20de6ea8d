"""Times a training step of one Keras program on the back end that KERAS_BACKEND names.

Usage: KERAS_BACKEND=cohort keras_backends.py MODEL [--batch-size B] [--side S] [--steps N]

The first step's time runs from the call of train_on_batch, so it has the tracing and compiling.
"""

import argparse
import json
import os
import statistics
import time
from typing import Any

os.environ["KERAS_ALLOW_UNOFFICIAL_BACKEND"] = "1"

import keras
import numpy as np
from keras import layers, ops

CLASSES = 100


class Tokens(layers.Layer):  # type: ignore[misc]
    """Patches of 16 x 16 pixels, after a class token and with learned places."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = layers.Conv2D(width, 16, strides=16)

    def build(self, shape: Any) -> None:
        self.project.build(shape)
        patches, width = (shape[1] // 16) * (shape[2] // 16), self.project.filters
        self.first = self.add_weight(shape=(1, 1, width), initializer="zeros")
        self.places = self.add_weight(shape=(patches + 1, width), initializer="random_normal")

    def call(self, images: Any) -> Any:
        rows, width = ops.shape(images)[0], self.project.filters
        patches = ops.reshape(self.project(images), (rows, -1, width))
        first = ops.broadcast_to(self.first, (rows, 1, width))
        return ops.concatenate([first, patches], axis=1) + self.places


def vit_tiny(input_shape: tuple[int, ...], classes: int, **_: Any) -> Any:
    images = keras.Input(input_shape)
    x = Tokens(192)(images)
    for _block in range(12):
        normed = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(3, 64)(normed, normed)
        x = x + layers.Dense(192)(layers.Dense(768, "gelu")(layers.LayerNormalization()(x)))
    return keras.Model(images, layers.Dense(classes)(layers.LayerNormalization()(x)[:, 0]))


MODELS = {
    "convnext-tiny": keras.applications.ConvNeXtTiny,
    "resnet-50": keras.applications.ResNet50,
    "vit-tiny": vit_tiny,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--side", type=int, default=128, help="of an image")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--policy", default="float32", help="such as mixed_bfloat16")
    parser.add_argument("--no-jit", action="store_true", help="TensorFlow is often faster so")
    parser.add_argument("--cpu-time", action="store_true", help="for one core of a busy machine")
    args = parser.parse_args()

    keras.mixed_precision.set_global_policy(args.policy)
    shape = (args.side, args.side, 3)
    model = MODELS[args.model](
        input_shape=shape, classes=CLASSES, weights=None, classifier_activation=None
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(1e-4), loss, jit_compile=not args.no_jit)
    rng = np.random.default_rng(0)
    x = rng.random((args.batch_size, *shape), dtype=np.float32)
    y = rng.integers(CLASSES, size=args.batch_size, dtype=np.int32)
    clock = time.process_time if args.cpu_time else time.perf_counter
    seconds = []
    for _ in range(2 + args.steps):
        start = clock()
        float(model.train_on_batch(x, y))
        seconds.append(clock() - start)
    times = {"first_step_s": seconds[0], "median_step_ms": statistics.median(seconds[2:]) * 1e3}
    print(json.dumps({"backend": keras.backend.backend(), **vars(args), **times}))


if __name__ == "__main__":
    main()
