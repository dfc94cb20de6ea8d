"""A traced fit gives what one op by op gives, for programs that a trace could get wrong."""

import json
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_cohort

COMMAND = Path(keras_cohort.__file__).parent / "native" / "cohort"
STRATEGY = keras_cohort.MirroredStrategy(replicas=3)
X, Y = np.random.default_rng(0).standard_normal((2, 9, 4)).astype("f4")


def history(make, loss, y=Y, **options):
    keras.utils.set_random_seed(1)
    with STRATEGY.scope():
        model = make()
    model.compile("sgd", loss, **options)
    return model.fit(X, y, batch_size=8, epochs=2, shuffle=False, verbose=0).history


def assert_as_op_by_op(*arguments):
    found, expected = history(*arguments), history(*arguments, run_eagerly=True)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-5)


def dense(*before):
    return keras.Sequential([keras.Input((4,)), *before, layers.Dense(4)])


def test_the_loss_of_each_output_counts_rows():
    def make():
        x = keras.Input((4,))
        return keras.Model(x, [layers.Dense(4, name=name)(x) for name in "ab"])

    assert_as_op_by_op(make, ["mse", "mae"], [Y, -Y])
    found = history(make, ["mse", "mae"], [Y, -Y])
    np.testing.assert_allclose(np.add(found["a_loss"], found["b_loss"]), found["loss"], rtol=1e-5)


class Positions(layers.Layer):
    cached = None

    def build(self, shape):
        self.table = ops.sin(ops.arange(shape[-1], dtype="float32"))

    def call(self, x, training=False):
        if training and self.cached is None:
            self.cached = ops.cos(self.table)
        # The flip makes the first trace of the step fail, after it has filled the cache.
        return ops.flip(x * self.cached, 0) if training else x + self.table


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.positions, self.head = Positions(), layers.Dense(4)

    def call(self, x):
        return self.head(self.positions(x))


@pytest.mark.filterwarnings("ignore:.*whole batch")
def test_a_layer_keeps_a_constant_that_it_computed_in_a_trace():
    assert_as_op_by_op(Subclassed, "mse")


@pytest.mark.parametrize(
    "loss",
    [
        lambda y, guess: ops.mean((y - guess) ** 2 if ops.sum(y) > 0 else abs(y - guess)),
        lambda y, guess: ops.mean(ops.square(y - guess)[y > -0.5]),
        lambda y, guess: ops.mean(ops.take(guess, ops.where(y[0] > -0.5)[0], axis=1) ** 2),
    ],
)
def test_a_loss_that_needs_values(loss):
    with pytest.warns(UserWarning, match="op by op"):
        assert_as_op_by_op(dense, loss)


def test_a_layer_that_computes_with_numpy():
    class Ranks(layers.Layer):
        def __init__(self):
            super().__init__()
            self.supports_jit = False

        def call(self, x):
            return ops.cast(np.argsort(np.asarray(x)), "float32")

    losses = history(lambda: dense(Ranks()), "mse")["loss"]
    assert losses[1] < losses[0]


def test_a_loaded_model_is_compiled(tmp_path):
    model = dense()
    model.compile("adam", "mse")
    model.fit(X, Y, verbose=0)
    model.save(tmp_path / "model.keras")
    assert int(keras.saving.load_model(tmp_path / "model.keras").optimizer.iterations) == 1


def test_a_saved_loop_of_bounded_length_trains(tmp_path):
    class Loops(layers.Layer):
        def call(self, x):
            x = ops.fori_loop(0, 2, lambda i, h: ops.tanh(h) + i, x)
            return ops.while_loop(lambda h: ops.max(h) > 1, lambda h: h * 0.75, x, 4)

    model = dense(layers.Dense(4), Loops())
    model.compile("sgd", "mse")
    keras_cohort.save(model, tmp_path / "model.keras")
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    words = "train model.keras --data data.npz --batch-size 9 --epochs 3 --history log"
    subprocess.run([COMMAND, *words.split(), "--output", "out.keras"], cwd=tmp_path, check=True)
    found = [json.loads(line)["loss"] for line in (tmp_path / "log").read_text().splitlines()]
    np.testing.assert_allclose(found, model.fit(X, Y, 9, 3, 0).history["loss"], rtol=1e-4)
