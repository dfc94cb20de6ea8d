"""Every source of batches trains alike."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_cohort

X = np.random.default_rng(0).standard_normal((21, 4))
Y = X[:, :2].argmax(1)
BATCHES = [({"x": X[i : i + 8]}, Y[i : i + 8]) for i in range(0, 21, 8)]


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return len(BATCHES)

    def __getitem__(self, index):
        features, labels = BATCHES[index]
        return {"x": np.asarray(keras.ops.add(features["x"], 0))}, labels


SOURCES = {
    "tensors": lambda: {"x": {"x": keras.ops.array(X)}, "y": keras.ops.array(Y), "batch_size": 8},
    "py_dataset": lambda: {"x": Batches()},
    "threads": lambda: {"x": Batches(workers=2)},
    "processes": lambda: {"x": Batches(workers=2, use_multiprocessing=True)},
    "generator": lambda: {"x": (batch for batch in BATCHES * 2), "steps_per_epoch": 3},
    "tf_data": lambda: {"x": tf.data.Dataset.from_tensor_slices(({"x": X}, Y)).batch(8)},
    "unknown_length": lambda: {"x": SOURCES["tf_data"]()["x"].filter(lambda *_: True)},
}


def trained(data, policy="float32", **options):
    keras.utils.set_random_seed(0)
    with keras_cohort.MirroredStrategy(replicas=3).scope():
        inputs = {"x": keras.Input((4,), name="x")}
        hidden = layers.Dense(8, "gelu", dtype=policy)(inputs["x"])
        model = keras.Model(inputs, layers.Dense(2, "softmax")(hidden))
    model.compile(keras.optimizers.SGD(0.3), "sparse_categorical_crossentropy", **options)
    history = model.fit(**data, epochs=2, shuffle=False, verbose=0).history
    return np.concatenate([history["loss"], model.predict({"x": X}, verbose=0).ravel()])


@pytest.fixture(scope="module")
def expected():
    return trained({"x": {"x": X}, "y": Y, "batch_size": 8})


@pytest.mark.parametrize("name", SOURCES)
def test_source(name, expected):
    np.testing.assert_array_equal(trained(SOURCES[name]()), expected)


def test_many_steps_in_one_execution(expected):
    np.testing.assert_array_equal(trained({"x": Batches()}, steps_per_execution=2), expected)


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision(policy, expected):
    found = trained({"x": Batches()}, policy)
    assert 0 < np.abs(found - expected).max() < 0.03
