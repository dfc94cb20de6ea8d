"""Mistakes become exceptions that name them, and nothing crashes the interpreter or leaks."""

import copy
import ctypes
import gc
import pickle
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_cohort

STRATEGY = keras_cohort.MirroredStrategy(replicas=2)
X = np.random.default_rng(0).standard_normal((16, 4)).astype("f4")


def regression(*more, **options):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(64), *more, layers.Dense(4)])
    model.compile("adam", "mse", **options)
    return model


@pytest.mark.parametrize(
    ("attempt", "name"),
    [
        (lambda: ops.fft((X, X)), "fft"),
        (lambda: ops.convert_to_tensor(X.astype("c8")), "complex64"),
        (lambda: ops.cast(X, "float8_e5m2"), "float8_e5m2"),
        (lambda: ops.convert_to_tensor(X, sparse=True), "sparse"),
        (lambda: ops.convert_to_tensor(["a"]), "string"),
        (lambda: ops.zeros((1,) * 9), "axes"),
        (lambda: STRATEGY.run(ops.qr, (X,)), "qr"),
    ],
)
def test_what_is_not_built_says_so(attempt, name):
    with pytest.raises(NotImplementedError, match=name):
        attempt()


def test_numpy_cannot_cut_a_trace():
    with pytest.raises(ValueError, match="depends"):
        STRATEGY.run(np.tanh, (X,))


def test_a_shape_error_points_at_the_line():
    def step(x):
        return ops.matmul(x, ops.ones((5, 2)))

    with pytest.raises(ValueError, match=r"matmul.*\(16, 4\).*\(5, 2\)") as raised:
        STRATEGY.run(step, (X,))
    assert any("ops.ones((5, 2))" in frame.line for frame in traceback.extract_tb(raised.tb))


def test_a_wrong_id_names_the_layer_and_changes_nothing():
    model = keras.Sequential([keras.Input((1,), dtype="int32"), layers.Embedding(5, 2)])
    model.compile("sgd", "mse")
    before = model.get_weights()
    with pytest.raises(ValueError, match=r"index 7 .* length 5 \(Embedding, test_bad_input.py:\d+"):
        model.fit(np.array([[1], [7]]), np.ones((2, 1, 2)), verbose=0)
    np.testing.assert_array_equal(model.get_weights(), before)


def test_nan_flows():
    history = regression().fit(
        X * np.nan, X, epochs=5, verbose=0, callbacks=[keras.callbacks.TerminateOnNaN()]
    )
    assert np.isnan(history.history["loss"]).tolist() == [True]


def test_a_tensor_that_outlives_its_trace():
    leaked = []
    STRATEGY.run(leaked.append, (X,))
    assert "traced" in repr(leaked[0])
    for use in (ops.exp, np.asarray, keras.Variable, copy.copy, lambda x: STRATEGY.run(abs, (x,))):
        with pytest.raises(ValueError, match="trace"):
            use(leaked[0])


def test_copies_are_their_own():
    variable = keras.Variable(X)
    for duplicate in (copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))):
        tensor, twin = duplicate(variable.value), duplicate(variable)
        twin.assign(-X)
        np.testing.assert_array_equal([variable, tensor, -twin], [X, X, X])


def test_an_interrupt_while_tracing_leaves_the_model_usable():
    pending = [KeyboardInterrupt]

    def interrupted(x):
        if pending and x.shape[0] is None:
            raise pending.pop()
        return x

    model = regression(layers.Lambda(interrupted, output_shape=(64,)))
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, X, verbose=0)
    assert np.isfinite(model.fit(X, X, verbose=0).history["loss"][0])


def test_another_thread_reads_weights_during_a_fit():
    model, done, seen = regression(), threading.Event(), []

    def watch():
        while not done.is_set():
            seen.append(np.isfinite(model(X)).all() and np.isfinite(model.get_weights()[0]).all())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        model.fit(X, X, batch_size=1, epochs=5, verbose=0)
    finally:
        done.set()
        watcher.join()
    assert seen and all(seen)


def resident_bytes():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def test_memory_does_not_grow():
    model, large = regression(), np.ones((512, 4), "f4")

    def work():
        for _ in range(150):
            model.train_on_batch(large, large)
            ops.grad(lambda x: ops.tanh(model(x)))(large)
        for _ in range(5):
            keras.Sequential([keras.Input((4,)), layers.Dense(2000)]).predict(large, 512, 0)

    work()
    before = resident_bytes()
    work()
    # One hidden layer's values, if kept at each step, would be 20 MB.
    assert resident_bytes() - before < 8e6


def test_the_wrong_order_of_imports_is_explained():
    fake = "import sys, types; sys.modules['keras.src.backend.config'] = types.SimpleNamespace"
    script = f"{fake}(backend=lambda: 'jax'); import keras_cohort"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert b"import keras_cohort before keras" in done.stderr
