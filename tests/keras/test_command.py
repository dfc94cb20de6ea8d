"""The command on files that Keras wrote, against what Keras does with them."""

import json

import numpy as np
from support import assert_close, cohort, keras, main

layers = keras.layers
rng = np.random.default_rng(0)
X = rng.normal(size=(21, 4)).astype("float32")
Y = rng.integers(3, size=21)


def classifier(*middle, **settings):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(6, "tanh"), *middle, layers.Dense(3)])
    if settings:
        model.compile(**settings)
    return model


def from_logits():
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def save(folder, model, **arrays):
    """Write the model and its data, and return the words that name them."""
    model.save(folder / "model.keras")
    np.savez(folder / "data.npz", **(arrays or {"x": X, "y": Y}))
    return folder / "model.keras", "--data", folder / "data.npz"


def train_alike(folder, files, flags, model, x, y, batch_size=8):
    """Train the files with the flags and `model` in Keras, and compare histories and weights."""
    history, output = folder / "history.jsonl", folder / "trained.keras"
    run = ["--epochs", 2, "--batch-size", batch_size, "--no-shuffle"]
    cohort("train", *files, *run, *flags, "--history", history, "--output", output)
    want = model.fit(x, y, batch_size, epochs=2, shuffle=False, verbose=0).history
    epochs = [json.loads(line) for line in history.read_text().splitlines()]
    assert set(epochs[0]) == {"epoch", "step", *want}
    for name, values in want.items():
        assert_close([epoch[name] for epoch in epochs], values, 1e-4, name)
    trained = keras.models.load_model(output)
    assert trained.steps_per_execution == model.steps_per_execution
    for got, wanted in zip(trained.get_weights(), model.get_weights(), strict=True):
        assert_close(got, wanted, 1e-4, "weights")


def test_evaluate_gives_the_names_and_values_of_keras(folder):
    model = classifier(loss=from_logits(), metrics=["accuracy"])
    weights = rng.random(21)
    files = save(folder, model, x=X, y=Y, sample_weight=weights)
    got = json.loads(cohort("evaluate", *files, "--json", "--batch-size", 8).stdout)
    want = model.evaluate(X, Y, 8, sample_weight=weights, return_dict=True, verbose=0)
    assert set(got) == set(want)
    got = json.loads(cohort("evaluate", *files, "--json", "--per-class", "--batch-size", 8).stdout)
    assert set(got) == {*want, "confusion_matrix", "classes"}
    for name, value in want.items():
        assert_close(got[name], value, what=name)
    matrix = np.zeros((3, 3), int)
    np.add.at(matrix, (Y, model.predict(X, verbose=0).argmax(1)), 1)
    assert got["confusion_matrix"] == matrix.tolist()
    for i, scores in enumerate(got["classes"]):
        guesses, rows = matrix[:, i].sum(), matrix[i].sum()
        assert scores["precision"] == (matrix[i, i] / guesses if guesses else None)
        assert (scores["recall"], scores["rows"]) == (matrix[i, i] / rows, rows)


def test_flags_compile_a_model_that_has_no_settings(folder):
    model = classifier()
    pixels = rng.integers(256, size=(21, 4), dtype="uint8")
    files = save(folder, model, x=pixels, y=Y)
    flags = "--optimizer adam --learning-rate 0.05 --loss sparse_categorical_crossentropy"
    flags += " --from-logits --metrics accuracy --rescale 1/255"
    model.compile(keras.optimizers.Adam(0.05), from_logits(), metrics=["accuracy"])
    train_alike(folder, files, flags.split(), model, pixels / 255, Y)


def test_a_new_learning_rate_keeps_the_other_settings_and_the_optimizer_state(folder):
    model = classifier(optimizer="adam", loss=from_logits(), steps_per_execution=3)
    model.fit(X, Y, epochs=3, verbose=0)
    files = save(folder, model)
    model.optimizer.learning_rate = 0.03
    train_alike(folder, files, ["--learning-rate", 0.03], model, X, Y)


def test_each_output_has_its_own_target_and_prediction(folder):
    left, right = keras.Input((4,), name="left"), keras.Input((2,), name="right")
    kind, price = layers.Dense(3, name="kind")(left), layers.Dense(1, name="price")(right)
    model = keras.Model([left, right], [kind, price])
    model.compile("sgd", [from_logits(), "mse"], loss_weights=[1, 0.5])
    x, y = [X, X[:, :2] + 1], [Y, X[:, 3:]]
    files = save(folder, model, right=x[1], price=y[1], kind=y[0], left=x[0])

    want = model.predict(x, verbose=0)
    cohort("predict", *files, "--output", folder / "out.npz")
    got = np.load(folder / "out.npz")
    assert_close(got["kind"], want[0])
    assert_close(got["price"], want[1])
    cohort("predict", *files, "--output", folder / "out.csv")
    assert (folder / "out.csv").read_text().startswith("kind_0,kind_1,kind_2,price\n")
    assert_close(np.loadtxt(folder / "out.csv", delimiter=",", skiprows=1), np.hstack(want))
    assert ".npz" in cohort("predict", *files, "--output", folder / "out.npy", status=2).stderr
    # On TensorFlow, Keras weighs an output's loss by the batch size only if all batches are alike.
    train_alike(folder, files, [], model, x, y, batch_size=7)


def test_keras_trains_on_with_the_targets_that_it_took_before(folder):
    x = keras.Input((4,))
    outputs = {name: layers.Dense(1)(x) for name in "cab"}
    targets = {"a": X[:, :1], "c": X[:, 1:2]}
    model = keras.Model(x, outputs)
    model.compile("sgd", {"a": "mse", "c": "mae"}, loss_weights={"a": 0.5, "c": 2.0})
    train_alike(folder, save(folder, model, x=X, **targets), [], model, X, targets, batch_size=7)
    trained = keras.models.load_model(folder / "trained.keras")
    assert_close(trained.test_on_batch(X, targets), model.test_on_batch(X, targets))

    model = keras.Model(x, list(outputs.values()))
    model.compile("sgd", [None, "mse", "mae"], [1, 0.5, 2], metrics=[["mae"], [], ["mse"]])
    targets = [X[:, :1], X[:, 1:2], X[:, 2:3]]
    files = save(folder, model, x=X, **dict(zip(model.output_names, targets, strict=True)))
    train_alike(folder, files, [], model, X, targets, batch_size=7)
    trained = keras.models.load_model(folder / "trained.keras")
    assert_close(trained.test_on_batch(X, targets), model.test_on_batch(X, targets))


def test_unsupported_settings_stop_only_what_needs_them(folder):
    class Tiger(keras.optimizers.SGD):
        pass

    def latch(y, p):
        return keras.ops.sum(p, -1)

    def nearness(y, p):
        return -latch(y, p)

    nearness = keras.saving.register_keras_serializable("mine")(nearness)
    model = classifier(optimizer=Tiger(), loss=latch, metrics=[nearness])
    files = save(folder, model)
    cohort("predict", *files, "--output", folder / "out.npy")
    assert_close(np.load(folder / "out.npy"), model.predict(X, verbose=0))
    message = cohort("train", *files, status=1).stderr.lower()
    assert all(name in message for name in ("tiger", "latch", "nearness"))
    assert "tiger" in cohort("train", *files, "--loss", "mse", status=1).stderr.lower()

    flags = ["--loss", "sparse_categorical_crossentropy", "--from-logits", "--metrics", "accuracy"]
    cohort("evaluate", *files, *flags)
    model.compile("rmsprop", from_logits(), metrics=["accuracy"])
    train_alike(folder, files, [*flags, "--optimizer", "rmsprop"], model, X, Y)


def test_layers_that_hold_code_are_refused_together(folder):
    class Doubler(layers.Layer):
        def call(self, x):
            return 2 * x

    files = save(folder, classifier(layers.Lambda(keras.ops.square), Doubler()))
    message = cohort("predict", *files, "--output", folder / "out.npy", status=1).stderr
    assert "Lambda" in message and "Doubler" in message
    assert not (folder / "out.npy").exists()


def test_notices_are_passed_on(folder):
    files = save(folder, classifier(layers.Dense(2, dtype="mixed_float16")))
    assert "note: " in cohort("summary", files[0]).stderr


def test_embedding_ids(folder):
    model = keras.Sequential([keras.Input((5,)), layers.Embedding(7, 4), layers.Dense(9)])
    (folder / "model.json").write_text(model.to_json())
    timing = json.loads(cohort("bench", "--model", folder / "model.json", "--steps", 2).stdout)
    assert abs(timing["loss"] - np.log(9)) < 0.05

    files = save(folder, model, x=np.array([[0, 1, 2, 6, 71]]))
    assert "71" in cohort("predict", *files, "--output", folder / "out.npy", status=1).stderr


def test_freezing_and_weight_decay(folder):
    def build():
        inner = [layers.Dense(5, "tanh"), layers.BatchNormalization(), layers.Dense(4)]
        base = keras.Sequential([keras.Input((4,)), *inner], name="base")
        return keras.Sequential([keras.Input((4,)), base, layers.Dense(3, name="head")])

    model = build()
    model.compile(keras.optimizers.AdamW(0.01, weight_decay=2), from_logits())
    files = save(folder, model)
    base = model.get_layer("base")
    for layer in base.layers[:2]:
        layer.trainable = False
    optimizer = keras.optimizers.AdamW(0.01, weight_decay=2)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    model.compile(optimizer, from_logits())
    flags = ["--freeze", "all", "--unfreeze", "head,base/1:", "--freeze", "BatchNormalization"]
    train_alike(folder, files, [*flags, "--exclude-from-weight-decay", "bias"], model, X, Y)
    trained = keras.models.load_model(folder / "trained.keras")
    assert [w.shape for w in trained.trainable_weights] == [(5, 4), (4,), (4, 3), (3,)]

    # The second stage goes on from that file with everything unfrozen.
    for layer in base.layers:
        layer.trainable = True
    optimizer = keras.optimizers.AdamW(0.01, weight_decay=2)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    model.compile(optimizer, from_logits())
    (folder / "trained.keras").rename(files[0])
    train_alike(folder, files, ["--unfreeze", "all"], model, X, Y)

    assert "--unfreeze" in cohort("train", *files, "--freeze", "all", status=1).stderr
    assert "haed" in cohort("train", *files, "--freeze", "haed", status=1).stderr


if __name__ == "__main__":
    main()
