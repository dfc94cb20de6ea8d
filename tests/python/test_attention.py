"""Keras's attention reaches the library's op, and gives what the definition gives."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_cohort
from keras_cohort.src.ops.nn import attention

RANDOM = np.random.default_rng(1)
QUERY, KEY, VALUE = (RANDOM.standard_normal((3, 5, heads, 4), "f4") for heads in (4, 2, 2))


def by_definition(query, bias=0, mask=True, scale=0.5, is_causal=False, attn_logits_soft_cap=None):
    scores = np.einsum("bqhw,bkhw->bhqk", query, KEY.repeat(2, 2)) * scale
    if attn_logits_soft_cap:
        scores = np.tanh(scores / attn_logits_soft_cap) * attn_logits_soft_cap
    scores = np.where(mask & (np.tri(5, dtype=bool) | (not is_causal)), scores + bias, -1e30)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return np.einsum("bhqk,bkhw->bqhw", weights, VALUE.repeat(2, 2))


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"is_causal": True, "scale": 0.3},
        {"mask": RANDOM.random((3, 1, 5, 5)) < 0.3, "is_causal": True},
        {"bias": RANDOM.standard_normal((4, 5, 5), "f4"), "scale": np.array(0.2, "f4")},
        {"attn_logits_soft_cap": 1.5},
    ],
)
@pytest.mark.parametrize("query", [QUERY, QUERY[:1]])
def test_dot_product_attention(query, arguments):
    got = attention.dot_product_attention(query, KEY, VALUE, **arguments)
    np.testing.assert_allclose(got, by_definition(query, **arguments), atol=1e-5)


@pytest.mark.parametrize(
    "make", [lambda: layers.MultiHeadAttention(2, 3), lambda: layers.GroupQueryAttention(3, 4, 2)]
)
def test_layers_train_through_the_op(make, monkeypatch):
    called, apply = set(), attention.apply
    monkeypatch.setattr(attention, "apply", lambda name, *a: called.add(name) or apply(name, *a))
    tokens = RANDOM.integers(0, 9, (6, 7))
    results = []
    for replicas in (1, 3):
        keras.utils.set_random_seed(1)
        with keras_cohort.MirroredStrategy(replicas=replicas).scope():
            given = keras.Input((7,), dtype="int32")
            x = layers.Embedding(9, 4, mask_zero=True)(given)
            model = keras.Model(given, layers.Dense(1100)(make()(x, x, use_causal_mask=True)))
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
            model.compile(
                keras.optimizers.SGD(1.0), loss, metrics=["accuracy"], run_eagerly=replicas == 1
            )
            model.fit(tokens, tokens, epochs=2, shuffle=False, verbose=0)
        results.append(np.concatenate([ops.ravel(each) for each in model.weights]))
    assert "attention_with" in called
    np.testing.assert_allclose(*results, atol=1e-5)
