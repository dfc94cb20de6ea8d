"""A fit that is stopped and started again ends with the bits of one that was not."""

import os
import signal

import keras
import numpy as np
import pytest
from keras import layers

import keras_cohort

X = np.random.default_rng(0).standard_normal((44, 5)).astype("f4")
Y = X[:, :3].argmax(1)


class Reshuffled(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.order, self.rng = np.arange(len(X)), np.random.default_rng(1)

    def __len__(self):
        return 6

    def __getitem__(self, index):
        rows = self.order[8 * index : 8 * index + 8]
        return X[rows] + np.random.normal(0, 0.1, X[rows].shape), Y[rows]

    def on_epoch_end(self):
        self.rng.shuffle(self.order)


DATA = {
    "arrays": lambda: {"x": X, "y": Y, "batch_size": 8},
    "short_epochs": lambda: {"x": X, "y": Y, "batch_size": 4, "steps_per_epoch": 5},
    "py_dataset": lambda: {"x": Reshuffled()},
}


class Stop(keras.callbacks.Callback):
    def __init__(self, after):
        self.left = after

    def on_train_batch_end(self, batch, logs=None):
        self.left -= 1
        if self.left == 0:
            os.kill(os.getpid(), signal.SIGTERM)


def fit(data, callbacks, seed=0, steps_per_execution=1):
    keras.utils.set_random_seed(seed)
    hidden = [layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.3)]
    model = keras.Sequential([*hidden, layers.Dense(3, "softmax")])
    model.compile(
        "adam", "sparse_categorical_crossentropy", steps_per_execution=steps_per_execution
    )
    callbacks += [
        keras.callbacks.LearningRateScheduler(lambda _, rate: rate * 1.5),
        keras.callbacks.ReduceLROnPlateau("loss", patience=2, min_delta=10),
        keras.callbacks.EarlyStopping("loss", 10, patience=3, restore_best_weights=True),
    ]
    history = model.fit(**data, epochs=6, callbacks=callbacks, verbose=0).history
    return history.get("loss", [])[-1:], [
        w.numpy().tobytes() for w in model.weights + model.optimizer.variables
    ]


@pytest.mark.filterwarnings("ignore:Your input ran out")
@pytest.mark.parametrize("name", DATA)
@pytest.mark.parametrize(("after", "steps_per_execution"), [(6, 1), (8, 1), (4, 2)])
def test_goes_on_exactly(tmp_path, name, after, steps_per_execution):
    def run(callbacks, seed=0):
        return fit(DATA[name](), callbacks, seed, steps_per_execution)

    expected = run([])
    with pytest.raises(InterruptedError):
        run([keras_cohort.Checkpoints(tmp_path), Stop(after)])
    assert run([keras_cohort.Checkpoints(tmp_path)], seed=1) == expected
    assert run([keras_cohort.Checkpoints(tmp_path)], seed=2) == ([], expected[1])


def test_goes_on_after_a_crash(tmp_path):
    def crash(epoch, _):
        if epoch == 2:
            raise ZeroDivisionError

    expected = fit(DATA["arrays"](), [])
    failing = keras.callbacks.LambdaCallback(on_epoch_end=crash)
    with pytest.raises(ZeroDivisionError):
        fit(DATA["arrays"](), [failing, keras_cohort.Checkpoints(tmp_path, every_steps=5)])
    assert fit(DATA["arrays"](), [keras_cohort.Checkpoints(tmp_path)], seed=1) == expected


@pytest.mark.parametrize(
    ("change", "word"), [({"batch_size": 9}, "batch"), ({"x": -X}, "the data")]
)
def test_refuses_another_run(tmp_path, change, word):
    fit(DATA["arrays"](), [keras_cohort.Checkpoints(tmp_path)])
    with pytest.raises(ValueError, match=word):
        fit(DATA["arrays"]() | change, [keras_cohort.Checkpoints(tmp_path)])
