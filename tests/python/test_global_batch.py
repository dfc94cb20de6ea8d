"""A program gives on several replicas what it gives op by op on the whole batch."""

import warnings

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_cohort

STRATEGY = keras_cohort.MirroredStrategy(replicas=4)
WEIGHTS = keras.Variable(np.random.default_rng(1).standard_normal((3, 3)).astype("f4"))


def rows(x):
    return ops.shape(x)[0]


@ops.custom_gradient
def clipped_gradient(x):
    return x, lambda upstream: ops.clip(upstream, -0.3, 0.3)


ROW_BY_ROW = {
    "sum": lambda x: ops.sum(x, 0),
    "mean": lambda x: x - ops.mean(x),
    "var": lambda x: ops.var(x, 0),
    "max": lambda x: ops.max(x, 0) * ops.min(x),
    "prod": lambda x: ops.prod(x, 0),
    "any": lambda x: x * ops.cast(ops.any(x > 1.5, 0), "float32"),
    "logsumexp": lambda x: ops.logsumexp(x, 0),
    "softmax": lambda x: ops.softmax(x, 0),
    "gram": lambda x: x.T @ x,
    "einsum": lambda x: ops.einsum("bi,bj->ij", x, x),
    "count": lambda x: x / rows(x) + ops.cast(ops.size(x), "float32"),
    "arange": lambda x: x * ops.cast(ops.arange(rows(x)), "float32")[:, None],
    "reshape": lambda x: ops.reshape(ops.reshape(x, (rows(x) * 3,)), (-1, 1, 3)),
    "repeat": lambda x: ops.repeat(x, 2, axis=0),
    "tile": lambda x: ops.tile(x[:, None] + ops.tile(WEIGHTS[None], (rows(x), 1, 1)), (1, 2, 1)),
    "shape_tensor": lambda x: (
        x[:, None]
        * ops.tile(
            WEIGHTS[None], ops.concatenate([ops.expand_dims(rows(x), -1), ops.array([1, 1])])
        )
    ),
    "stacked_shape": lambda x: ops.reshape(x, ops.stack([ops.array(ops.shape(x))[0], 1, -1])),
    "traced_slice": lambda x: x[:, (start := ops.argmin(WEIGHTS[0, :2])) : start + 2],
    "random": lambda x: x * keras.random.normal(ops.shape(x), seed=4),
    "segments": lambda x: ops.segment_sum(x, ops.argmax(x, 1), 3),
    "penalty": lambda x: ops.sum(ops.square(WEIGHTS)) + ops.sum(x),
    "inner_gradient": lambda x: ops.grad(lambda w: ops.mean(ops.tanh(x @ w)))(WEIGHTS),
    "rule": lambda x: clipped_gradient(ops.sum(x, 0)),
    "cond": lambda x: ops.cond(ops.sum(x) > 0, lambda: x * 2, lambda: ops.sin(x)),
}
ALL_ROWS = {
    "pairs": lambda x: ops.softmax(x @ x.T),
    "einsum_pairs": lambda x: ops.einsum("ik,jk->k", x, x),
    "slice": lambda x: x[1:] - x[:-1],
    "flip": lambda x: x * ops.flip(x, 0),
    "concatenate": lambda x: ops.concatenate([x, 2 * x]),
    "argmax": lambda x: x[ops.argmax(x[:, 0])],
    "number": lambda x: x * int(rows(x)) / x.shape[0],
    "compare": lambda x: x if rows(x) == 3 else -x,
}


@pytest.mark.parametrize("name", [*ROW_BY_ROW, *ALL_ROWS])
def test_values_and_gradients(name):
    def with_gradients(x):
        with keras_cohort.GradientTape() as tape:
            y = (ROW_BY_ROW | ALL_ROWS)[name](x @ WEIGHTS)
            loss = ops.sin(y)
        return y, *tape.gradient(loss, (x, WEIGHTS))

    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for count in (7, 3):  # with three rows, one replica has none
            x = np.random.default_rng(count).standard_normal((count, 3)).astype("f4") / 2
            expected = with_gradients(ops.convert_to_tensor(x))
            for ours, right in zip(STRATEGY.run(with_gradients, (x,)), expected, strict=True):
                np.testing.assert_allclose(ours, right, rtol=1e-4, atol=2e-5)
    assert sum("whole batch" in str(each.message) for each in said) == (name in ALL_ROWS)


def trained(strategy, optimizer, **options):
    keras.utils.set_random_seed(2)
    with strategy.scope():
        model = keras.Sequential(
            [
                keras.Input((5,)),
                layers.Dense(8, use_bias=False, kernel_regularizer="l2"),
                layers.BatchNormalization(),
                layers.Dropout(0.25),
                layers.Dense(3),
            ]
        )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, metrics=["accuracy"], **options)
    x = np.random.default_rng(0).standard_normal((34, 5)).astype("f4")
    history = model.fit(x, x[:, :3].argmax(1), batch_size=8, epochs=3, verbose=0).history
    assert history["loss"][-1] < history["loss"][0]
    return [*history.values(), model.predict(x, batch_size=8, verbose=0), *model.get_weights()]


@pytest.mark.parametrize(
    "options",
    [
        {"global_clipnorm": 0.5},
        {"gradient_accumulation_steps": 2},
        {"use_ema": True, "ema_momentum": 0.5, "ema_overwrite_frequency": 3},
    ],
)
def test_fit(options):
    one = keras_cohort.MirroredStrategy(replicas=1)
    expected = trained(one, keras.optimizers.Adam(0.05, **options), run_eagerly=True)
    found = trained(STRATEGY, keras.optimizers.Adam(0.05, **options), steps_per_execution=2)
    for ours, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, right, rtol=1e-3, atol=1e-4)
