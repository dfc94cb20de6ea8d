"""Networks from keras.applications against Keras: applications.py [NAME...].

Each gets random weights and the batch-norm statistics of random images, then predicts and takes a
training step. This takes minutes, so CTest leaves it out.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from support import cohort, keras

NAMES = ("ResNet50", "MobileNetV2", "EfficientNetB0", "Xception")
ROWS, SIZE, CLASSES = 4, 128, 10
PREDICTION_LIMIT, STEP_LIMIT = 1e-3, 5e-2


def relative_error(got, want):
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def make_model(name, images):
    """Fresh statistics would let the signal die out, and any answer would then pass."""
    shape = images.shape[1:]
    model = getattr(keras.applications, name)(weights=None, input_shape=shape, classes=CLASSES)
    norms = [x for x in model.layers if isinstance(x, keras.layers.BatchNormalization)]
    momenta = [layer.momentum for layer in norms]
    for layer in model.layers:
        if isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0  # the two sides would drop different elements
    for layer in norms:
        layer.momentum = 0.0
        layer.gamma.assign(keras.random.uniform(layer.gamma.shape, 0.5, 1.0))
        layer.beta.assign(keras.random.normal(layer.beta.shape, 0.0, 0.2))
    model(images, training=True)
    for layer, momentum in zip(norms, momenta, strict=True):
        layer.momentum = momentum
    model.compile(keras.optimizers.SGD(0.01), "sparse_categorical_crossentropy", run_eagerly=True)
    return model


def flat_weights(variables):
    return np.concatenate([variable.numpy().ravel() for variable in variables])


def compare(name, folder):
    random = np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    images = random.uniform(0, 255, (2 * ROWS, SIZE, SIZE, 3)).astype("float32")
    model = make_model(name, images[ROWS:])
    x, y = images[:ROWS], random.integers(0, CLASSES, ROWS)
    path, result = folder / "model.keras", folder / "after.keras"
    model.save(path)
    np.savez(folder / "data.npz", x=x, y=y)
    data = ("--data", folder / "data.npz")

    cohort("predict", path, *data, "--output", folder / "got.npy")
    want = model.predict_on_batch(x)
    assert want.std(axis=0).mean() > 1e-3, "the predictions hardly depend on the image"
    errors = {"predictions": relative_error(np.load(folder / "got.npy"), want)}

    groups = {"step": model.trainable_weights, "statistics": model.non_trainable_weights}
    before = {key: flat_weights(group) for key, group in groups.items()}
    model.train_on_batch(x, y)
    change = {key: flat_weights(group) - before[key] for key, group in groups.items()}
    cohort("train", path, *data, "--no-shuffle", "--replicas", 2, "--output", result)
    model.load_weights(result)
    for key, group in groups.items():
        errors[key] = relative_error(flat_weights(group) - before[key], change[key])

    # A yardstick: in a deep network of ReLUs, rounding flips some of them and so moves the step.
    model.load_weights(path)
    model.train_on_batch(x * (1 + random.normal(0, 1e-6, x.shape)).astype("float32"), y)
    nudged = flat_weights(groups["step"]) - before["step"]
    errors["Keras's own step on nudged images"] = relative_error(nudged, change["step"])
    return errors


def main():
    failed = False
    for name in sys.argv[1:] or NAMES:
        with tempfile.TemporaryDirectory() as folder:
            errors = compare(name, Path(folder))
        passed = errors["predictions"] <= PREDICTION_LIMIT
        passed &= errors["step"] <= STEP_LIMIT and errors["statistics"] <= STEP_LIMIT
        failed |= not passed
        listed = ", ".join(f"{key} {error:.1e}" for key, error in errors.items())
        print(f"{'ok  ' if passed else 'FAIL'}  {name}: {listed}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
