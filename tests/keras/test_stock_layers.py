"""Attention without heads or with groups, cells, states, LoRA and ConvNeXt against Keras."""

import warnings

import numpy as np
from cases import Cases, layers, plain
from support import assert_close, cohort, keras, main, program
from test_sequences import FORMATS, padded

warnings.simplefilter("ignore", UserWarning)
CELLS = (layers.LSTMCell, layers.GRUCell, layers.SimpleRNNCell)


def test_attention(folder):
    c = Cases()
    for layer in (
        layers.Attention(),
        layers.Attention(use_scale=True),
        layers.Attention(use_scale=True, score_mode="concat"),
        layers.AdditiveAttention(),
        layers.AdditiveAttention(use_scale=False),
    ):
        c.add(layer([c.floats(2, 3), c.floats(4, 2), c.floats(4, 3)], use_causal_mask=c.flip()))
    c.add(*layers.Attention()([c.floats(2, 3), padded(c)], return_attention_scores=True))
    c.add(layers.GlobalAveragePooling1D()(layers.AdditiveAttention()([padded(c), padded(c, 3)])))
    grouped = layers.GroupQueryAttention
    c.add(grouped(2, 4, 2, use_gate=True)(c.floats(3, 4), c.floats(3, 4), use_causal_mask=True))
    c.add(*grouped(3, 2, 1)(c.floats(2, 3), c.floats(4, 3), return_attention_scores=True))
    x = padded(c)
    c.add(layers.GlobalAveragePooling1D()(layers.Add()([x, grouped(2, 2, 1)(x, x)])))
    c.check(folder)


def test_normalization_and_pooling(folder):
    c = Cases()
    c.add(layers.RMSNormalization()(c.floats(2, 3)))
    c.add(layers.RMSNormalization([-2, -1], 0.1)(c.floats(2, 3)))
    c.add(layers.UnitNormalization()(c.floats(3)), layers.UnitNormalization([1, 2])(c.floats(2, 3)))
    for kind in ("Max", "Average"):
        for rank, shape, size in ((1, (7,), 3), (2, (6, 5), (3, 4)), (3, (3, 5, 2), (2, 3, 1))):
            data_format = c.pick(*FORMATS)
            x = c.floats(*shape, 2) if data_format == FORMATS[0] else c.floats(2, *shape)
            c.add(getattr(layers, f"Adaptive{kind}Pooling{rank}D")(size, data_format)(x))
    for options in ({}, {"tie_weights": False, "logit_soft_cap": 0.5}):
        embedding = layers.ReversibleEmbedding(5, 3, **options)
        c.add(embedding(embedding(c.integers(2)) * c.floats(2, 3), reverse=True))
    c.check(folder)


def test_cells(folder):
    c = Cases()
    for cell in CELLS:
        options = {"return_sequences": c.flip(), "go_backwards": c.flip(), "return_state": True}
        c.add(*layers.RNN(cell(3), **options)(padded(c)))
    c.add(layers.RNN(layers.LSTMCell(2))(c.floats(3, 2), initial_state=[c.floats(2), c.floats(2)]))
    c.add(layers.Bidirectional(layers.RNN(layers.GRUCell(2), return_sequences=True))(padded(c)))
    for go_backwards in (False, True):
        stack = [layers.GRUCell(3), layers.LSTMCell(2), layers.GRUCell(2)]
        c.add(layers.RNN(stack, return_sequences=True, go_backwards=go_backwards)(padded(c)))
    c.check(folder)


def test_stateful_layers(folder):
    """Three batches of four rows, each of which goes on from the last."""
    model = keras.Sequential(
        [
            keras.Input((2, 3), batch_size=4),
            layers.LSTM(3, stateful=True, return_sequences=True),
            layers.RNN(layers.GRUCell(2), stateful=True),
        ]
    )
    model.compile(keras.optimizers.SGD(0.5), "mse")
    path, data, result = folder / "model.keras", folder / "data.npz", folder / "after.keras"
    model.save(path)
    random = np.random.default_rng(0)
    x, y = random.normal(size=(12, 2, 3)).astype("f"), random.normal(size=(12, 2)).astype("f")
    np.savez(data, x=x, y=y)
    want = model.predict(x, 4, verbose=0)
    for layer in model.layers:
        layer.reset_state()
    model.fit(x, y, 4, shuffle=False, verbose=0)
    for replicas in (1, 3):
        flags = ("--data", data, "--replicas", replicas)
        cohort("predict", path, *flags, "--batch-size", 4, "--output", folder / "got.npy")
        assert_close(np.load(folder / "got.npy"), want)
        cohort("train", path, *flags, "--output", result)
        trained = keras.saving.load_model(result)
        assert trained.layers[0].stateful
        for got, wanted in zip(trained.get_weights(), model.get_weights(), strict=True):
            assert_close(got, wanted)
    message = cohort("evaluate", path, "--data", data, "--batch-size", 6, status=1).stderr
    assert "each batch needs 4 rows, but one has 6" in message


def test_lora(folder):
    """A file starts fresh adapters, whose updates have their rank and are saved merged."""
    model = keras.Sequential(
        [
            keras.Input((6,), dtype="int32"),
            layers.Embedding(9, 4, lora_rank=1),
            layers.Conv1D(5, 2, lora_rank=1, lora_alpha=4),
            layers.EinsumDense("abc,cd->abd", (5, 4), bias_axes="d", lora_rank=1),
            layers.Flatten(),
            layers.Dense(3, lora_rank=1),
        ]
    )
    random = np.random.default_rng(0)
    for weight in model.weights:
        weight.assign(random.normal(0, 0.3, weight.shape))
    model.compile(keras.optimizers.SGD(0.02), "mse")
    path, data, result = folder / "model.keras", folder / "data.npz", folder / "after.keras"
    model.save(path)
    x, y = random.integers(9, size=(8, 6)), random.normal(size=(8, 3)).astype("f")
    np.savez(data, x=x, y=y)
    cohort("predict", path, "--data", data, "--output", folder / "got.npy")
    assert_close(np.load(folder / "got.npy"), model.predict(x, verbose=0))
    cohort("train", path, "--data", data, "--epochs", 9, "--replicas", 3, "--output", result)
    trained = keras.saving.load_model(result)
    assert trained.evaluate(x, y, verbose=0) < model.evaluate(x, y, verbose=0)
    for before, after in zip(model.layers, trained.layers, strict=True):
        assert plain(after.get_config()) == plain(before.get_config())
        if before.weights:
            name = "embeddings" if isinstance(before, layers.Embedding) else "kernel"
            change = np.array(getattr(after, name) - getattr(before, name))
            sizes = np.linalg.svd(change.reshape(-1, change.shape[-1]), compute_uv=False)
            assert sizes[0] > 1000 * sizes[1], (before.name, sizes)


def test_convnext(folder):
    model = keras.src.applications.convnext.ConvNeXt(
        [1, 1, 1, 1], [4, 4, 6, 6], 0.0, 0.5, input_shape=(32, 32, 3), weights=None, classes=3
    )
    model.compile(keras.optimizers.SGD(0.125), "mse")
    random = np.random.default_rng(0)
    x = random.uniform(0, 255, (3, 32, 32, 3)).astype("f")
    model.save(folder / "model.keras")
    np.savez(folder / "data.npz", x=x, y=np.eye(3, dtype="f"))
    flags = (folder / "model.keras", "--data", folder / "data.npz", "--replicas", 2)
    cohort("predict", *flags, "--output", folder / "got.npy")
    assert_close(np.load(folder / "got.npy"), model(x))
    cohort("train", *flags, "--output", folder / "after.keras")
    assert keras.saving.load_model(folder / "after.keras").count_params() == model.count_params()


def test_layers_made_in_c(folder):
    """Keras reads each as the layer that it makes itself, and computes the same."""
    program("stock_layers", folder / "made.keras")
    model = keras.saving.load_model(folder / "made.keras")
    convnext = keras.src.applications.convnext
    wanted = [
        layers.RMSNormalization([-1]),
        layers.UnitNormalization(),
        layers.AdaptiveMaxPooling1D(2),
        layers.AdaptiveAveragePooling1D(3),
        convnext.LayerScale(0.5, 3),
        convnext.StochasticDepth(0.25),
        layers.Dense(2, lora_rank=1, lora_alpha=3),
        layers.Attention(score_mode="concat"),
        layers.AdditiveAttention(),
        layers.GroupQueryAttention(2, 4, 2),
        layers.ReversibleEmbedding(7, 3, logit_soft_cap=2.0),
    ]
    for index, layer in enumerate(wanted):
        got = model.get_layer(f"case_{index}")
        assert type(got) is type(layer), got.name
        assert plain(got.get_config()) == plain(layer.get_config() | {"name": got.name}), got.name
    x = np.random.default_rng(0).normal(size=(3, 5, 3)).astype("f")
    np.save(folder / "x.npy", x)
    flags = ("--data", folder / "x.npy", "--output", folder / "got.npz")
    cohort("predict", folder / "made.keras", *flags)
    for index, want in enumerate(model(x)):
        assert_close(np.load(folder / "got.npz")[f"case_{index}"], want, what=f"case {index}")


if __name__ == "__main__":
    main()
