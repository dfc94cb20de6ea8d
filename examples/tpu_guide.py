"""Trains a classifier of 28 x 28 images in the three ways of TensorFlow's TPU guide: with fit, with
many steps in one execution, and with a loop of its own.

It runs on the CPU, under a launcher, with COHORT_DEVICE=tpu on a TPU, and with
COHORT_DEVICE=xla-cpu on eight devices that stand in for one.
"""

import argparse
import gzip
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras_cohort

# isort: split
import keras
import numpy as np
from keras import layers, ops

Batch = tuple[Any, Any]


def load(folder: Path, part: str) -> Batch:
    images = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28, 1)
    return pixels, np.frombuffer(labels, np.uint8, offset=8).astype("int32")


def random_batches(data: Batch, size: int) -> Iterator[Batch]:
    rng = np.random.default_rng(0)
    while True:
        rows = rng.integers(len(data[1]), size=size)
        yield data[0][rows], data[1][rows]


def create_model(width: int) -> Any:
    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Rescaling(1 / 255),
            layers.Conv2D(width, 3, activation="relu"),
            layers.Conv2D(width, 3, activation="relu"),
            layers.Flatten(),
            layers.Dense(width, activation="relu"),
            layers.Dense(max(width // 2, 16), activation="relu"),
            layers.Dense(10),
        ]
    )


def train_with_fit(args: Any, train: Batch, test: Batch, steps_per_execution: int) -> float:
    model = create_model(args.width)
    model.compile(
        optimizer="adam",
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["sparse_categorical_accuracy"],
        steps_per_execution=steps_per_execution,
    )
    history = model.fit(
        *train,
        batch_size=args.batch_size,
        epochs=args.epochs,
        steps_per_epoch=args.steps,
        validation_data=test,
        verbose=2,
    )
    return float(history.history["val_sparse_categorical_accuracy"][-1])


def train_with_own_loop(args: Any, train: Batch, test: Batch) -> float:
    strategy = keras_cohort.get_strategy()
    model, optimizer = create_model(args.width), keras.optimizers.Adam()

    def step(images: Any, labels: Any) -> Any:
        with keras_cohort.GradientTape() as tape:
            logits = model(images, training=True)
            # The mean covers the rows of all replicas.
            loss = ops.mean(ops.sparse_categorical_crossentropy(labels, logits, from_logits=True))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    batches = iter(strategy.distribute_dataset(random_batches(train, args.batch_size)))
    for epoch in range(args.epochs):
        losses = [strategy.run(step, batch) for batch in itertools.islice(batches, args.steps)]
        if strategy.is_chief:
            print(f"Epoch {epoch + 1}: loss {np.mean(losses):.4f}")
    logits = model.predict(test[0], batch_size=args.batch_size, verbose=0)
    return float(strategy.reduce("mean", logits.argmax(1) == test[1], axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--batch-size", type=int, default=200)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--steps", type=int, default=300, help="in each epoch")
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--test-rows", type=int, default=10000)
    args = parser.parse_args()

    on_tpu = os.environ.get("COHORT_DEVICE") in ("tpu", "xla-cpu")
    strategy = keras_cohort.TPUStrategy() if on_tpu else keras_cohort.MultiWorkerMirroredStrategy()
    train, (images, labels) = load(args.folder, "train"), load(args.folder, "t10k")
    test = images[: args.test_rows], labels[: args.test_rows]
    keras.utils.set_random_seed(0)
    with strategy.scope():
        accuracies = {
            "fit": train_with_fit(args, train, test, steps_per_execution=1),
            "steps_per_execution": train_with_fit(args, train, test, steps_per_execution=50),
            "own loop": train_with_own_loop(args, train, test),
        }
    if strategy.is_chief:
        print(f"{strategy.num_replicas_in_sync} replicas, the last on {strategy.devices[-1]}")
        for name, accuracy in accuracies.items():
            print(f"{name}: test accuracy {accuracy:.4f}")


if __name__ == "__main__":
    main()
