"""Optimizers, schedules, losses, metrics and fit against Keras, over seeded random options.

The C side runs its cases on one to four replicas in turn, so shares are uneven and often empty.
"""

import json

import numpy as np
from support import assert_close, keras, main, program

import tensorflow as tf  # isort: skip

losses, metrics, optimizers = keras.losses, keras.metrics, keras.optimizers
schedules = optimizers.schedules
serialize, deserialize = keras.saving.serialize_keras_object, keras.saving.deserialize_keras_object
rng = np.random.default_rng(7)


def pick(*choices):
    return choices[rng.integers(len(choices))]


def uniform(low, high):
    return float(rng.uniform(low, high))


def normal(*shape):
    return rng.normal(size=shape).astype("float32")


def run_cases(folder, cases):
    path = folder / "cases.json"
    path.write_text(json.dumps(cases, default=lambda array: array.tolist()))
    return json.loads(program("training", path).stdout)


def assert_same_config(ours, theirs):
    """Keras reads back what we wrote as the object that it has itself."""

    def settings(thing):
        config = dict(thing.get_config())
        if not isinstance(thing, metrics.Metric):
            del config["name"]
        config.pop("num_labels", None)
        config.pop("dtype", None)
        if isinstance(config.get("learning_rate"), dict):
            config["learning_rate"] = settings(deserialize(config["learning_rate"]))
        return {key: plain(value) for key, value in config.items()}

    def plain(value):
        if isinstance(value, list) and any(isinstance(item, str) for item in value):
            return value
        if isinstance(value, (list, tuple)) or tf.is_tensor(value):
            return np.asarray(value, "float32").tolist()
        return value

    read = deserialize(ours)
    assert type(read) is type(theirs), (ours, theirs)
    assert settings(read) == settings(theirs), (settings(read), settings(theirs))


def random_schedule(index):
    rate, steps = uniform(0.01, 0.3), int(rng.integers(2, 9))
    warmup = pick({}, {"warmup_target": uniform(0.1, 0.5), "warmup_steps": pick(0, 1, 4)})
    makers = [
        lambda: schedules.ExponentialDecay(rate, steps, uniform(0.3, 1), pick(False, True)),
        lambda: schedules.InverseTimeDecay(rate, steps + 0.5, uniform(0, 2), pick(False, True)),
        lambda: schedules.PolynomialDecay(rate, steps, 0.002, pick(0.5, 1, 3), pick(False, True)),
        lambda: schedules.CosineDecay(rate, steps, pick(0.0, 0.2), **warmup),
        lambda: schedules.CosineDecayRestarts(
            rate, steps, pick(1.0, 1.7, 2.0), pick(1.0, 0.8), pick(0.0, 0.1)
        ),
        lambda: schedules.PiecewiseConstantDecay([steps, 2 * steps], [rate, 0.05, 0.01]),
    ]
    return makers[index % len(makers)]()


def test_schedules(folder):
    made = [random_schedule(i) for i in range(36)]
    steps = [*range(26), 100]
    cases = [{"kind": "schedule", "config": serialize(s), "steps": steps} for s in made]
    for schedule, got in zip(made, run_cases(folder, cases), strict=True):
        want = [float(schedule(step)) for step in steps]
        assert_close(got["value"], want, what=str(schedule.get_config()))
        assert_same_config(got["config"], schedule)


def random_optimizer(index):
    options = {"learning_rate": pick(uniform(0.01, 0.2), random_schedule(index // 5))}
    options |= pick({}, {"weight_decay": uniform(0.01, 0.5)})
    options |= pick({}, {"clipnorm": 1.5}, {"clipvalue": 0.7}, {"global_clipnorm": 4.0})
    options |= pick({}, {}, {"gradient_accumulation_steps": pick(2, 3)})
    average = {"use_ema": True, "ema_momentum": 0.7, "ema_overwrite_frequency": pick(None, 2, 3)}
    options |= pick({}, {}, average)
    epsilon, flag, momentum = pick(1e-7, 0.05), pick(False, True), pick(0.0, 0.8)
    adam = {"beta_1": pick(0.9, 0.0, 0.6), "beta_2": pick(0.999, 0.7), "amsgrad": flag}
    makers = [
        lambda: optimizers.SGD(momentum=momentum, nesterov=flag, **options),
        lambda: optimizers.Adam(epsilon=epsilon, **adam, **options),
        lambda: optimizers.AdamW(epsilon=epsilon, **adam, **options),
        lambda: optimizers.RMSprop(
            rho=pick(0.9, 0.6), momentum=momentum, epsilon=epsilon, centered=flag, **options
        ),
        lambda: optimizers.Adagrad(
            initial_accumulator_value=pick(0.1, 0.0), epsilon=epsilon, **options
        ),
    ]
    return makers[index % len(makers)]()


def test_optimizers(folder):
    shapes = [(3, 5), (), (19,)]
    made = [random_optimizer(i) for i in range(60)]
    cases = [
        {
            "kind": "optimizer",
            "config": serialize(optimizer),
            "weights": [normal(*shape) for shape in shapes],
            "gradients": [[normal(3, *shape) / 2 for shape in shapes] for _ in range(7)],
        }
        for optimizer in made
    ]
    for optimizer, case, got in zip(made, cases, run_cases(folder, cases), strict=True):
        weights = [keras.Variable(weight) for weight in case["weights"]]
        for shares in case["gradients"]:
            optimizer.apply([tf.constant(share.sum(0)) for share in shares], weights)
        for ours, theirs in zip(got["value"], weights + optimizer.variables, strict=True):
            what = f"{theirs.path} of {case['config']}"
            np.testing.assert_allclose(ours, theirs.numpy(), rtol=2e-5, atol=2e-6, err_msg=what)
        assert_same_config(got["config"], optimizer)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def random_batch(targets, shape, predictions="logits", weighted=False):
    """Targets and predictions of a kind, and perhaps sample weights."""
    labels = rng.integers(shape[-1], size=shape[:-1])
    y = {
        "labels": pick(labels, labels[..., None], labels.astype("float32")),
        "one-hot": np.eye(shape[-1], dtype="float32")[labels],
        "binary": rng.integers(2, size=shape),
        "real": normal(*shape),
    }[targets]
    if targets in ("binary", "real") and shape[1:] == (1,):
        y = pick(y, y[:, 0])
    x = 2 * normal(*shape)
    p = {"logits": x, "softmax": softmax(x), "sigmoid": 1 / (1 + np.exp(-x))}[predictions]
    return [y, p, rng.uniform(0, 2, shape[:-1]).astype("float32")][: 2 + weighted]


def random_shape(least=2, ranks=(2, 2, 3)):
    return (pick(1, 3, 7), *[3] * (pick(*ranks) - 2), int(rng.integers(least, 7)))


def random_loss(index):
    reduction = {"reduction": pick("sum_over_batch_size", "sum", "mean_with_sample_weight")}
    source = pick("logits", "activation", "probabilities")
    entropy = {"from_logits": source == "logits", **reduction}
    smoothing = pick(0.0, 0.2)
    loss, targets, activation = [
        (losses.MeanSquaredError(**reduction), "real", None),
        (losses.MeanAbsoluteError(**reduction), "real", None),
        (losses.Huber(uniform(0.3, 2), **reduction), "real", None),
        (losses.BinaryCrossentropy(label_smoothing=smoothing, **entropy), "binary", "sigmoid"),
        (
            losses.CategoricalCrossentropy(label_smoothing=smoothing, **entropy),
            "one-hot",
            "softmax",
        ),
        (losses.SparseCategoricalCrossentropy(**entropy), "labels", "softmax"),
        (losses.SparseCategoricalCrossentropy(ignore_class=1, **entropy), "labels", "softmax"),
    ][index % 7]
    predictions = activation if activation and source == "probabilities" else "logits"
    shape = random_shape(2 if activation == "softmax" else 1)
    return loss, {
        "kind": "loss",
        "config": serialize(loss),
        "activation": activation if source == "activation" else None,
        "batch": random_batch(targets, shape, predictions, pick(False, True)),
    }


def test_losses(folder):
    made = [random_loss(i) for i in range(140)]
    along_rows = losses.CategoricalCrossentropy(from_logits=True, axis=1, label_smoothing=0.1)
    batch = [np.swapaxes(x, 1, 2) for x in random_batch("one-hot", (3, 2, 5))]
    made.append((along_rows, {"kind": "loss", "config": serialize(along_rows), "batch": batch}))
    results = run_cases(folder, [case for _, case in made])
    for (loss, case), got in zip(made, results, strict=True):
        targets, x, *weights = (tf.constant(array) for array in case["batch"])
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = loss(targets, keras.activations.get(case.get("activation"))(x), *weights)
        what = f"{case['config']['config']}, {case.get('activation')}, {x.shape}"
        assert_close(got["value"], value, what=what)
        assert_close(got["gradient"], tape.gradient(value, x), 2e-5, f"gradient of {what}")
        assert_same_config(got["config"], loss)


def random_share(kind):
    return kind(pick(None, 0.3, 0.0), top_k=pick(None, 1, 2), class_id=pick(None, 1))


def random_auc(labels):
    return metrics.AUC(
        pick(200, 3, 17),
        pick("ROC", "PR"),
        pick("interpolation", "minoring", "majoring"),
        thresholds=pick(None, None, [0.1, 0.45, 0.8]),
        multi_label=pick(False, True),
        label_weights=pick(None, list(rng.uniform(0.5, 2, labels))),
        from_logits=pick(False, True),
    )


def random_metric(index):
    shape = random_shape(ranks=(2,) if index % 16 >= 11 else (2, 2, 3))
    k, smoothing = int(rng.integers(1, 4)), pick(0.0, 0.1)
    ignoring = {"ignore_class": pick(None, 0), "from_logits": True}
    metric, targets, predictions = [
        lambda: (metrics.BinaryAccuracy(threshold=pick(0.5, 0.0)), "binary", "logits"),
        lambda: (metrics.CategoricalAccuracy(), "one-hot", "logits"),
        lambda: (metrics.SparseCategoricalAccuracy(), "labels", "logits"),
        lambda: (metrics.TopKCategoricalAccuracy(k), "one-hot", "logits"),
        lambda: (metrics.SparseTopKCategoricalAccuracy(k), "labels", "logits"),
        lambda: (metrics.MeanAbsoluteError(), "real", "logits"),
        lambda: (metrics.MeanSquaredError(), "real", "logits"),
        lambda: (metrics.RootMeanSquaredError(), "real", "logits"),
        lambda: (metrics.BinaryCrossentropy(label_smoothing=smoothing), "binary", "sigmoid"),
        lambda: (metrics.CategoricalCrossentropy(label_smoothing=smoothing), "one-hot", "softmax"),
        lambda: (metrics.SparseCategoricalCrossentropy(**ignoring), "labels", "logits"),
        lambda: (random_share(metrics.Precision), "binary", "sigmoid"),
        lambda: (random_share(metrics.Recall), "binary", "sigmoid"),
        *[lambda: (random_auc(shape[-1]), "binary", "sigmoid")] * 3,
    ][index % 16]()
    weighted = pick(False, True)
    batches = [random_batch(targets, (rows, *shape[1:]), predictions, weighted) for rows in (11, 2)]
    return metric, {"kind": "metric", "config": serialize(metric), "batches": batches}


def test_metrics(folder):
    made = [random_metric(i) for i in range(160)]
    results = run_cases(folder, [case for _, case in made])
    for (metric, case), got in zip(made, results, strict=True):
        assert_same_config(got["config"], metric)
        for batch in case["batches"]:
            metric.update_state(*batch)
        assert_close(got["value"], metric.result(), what=str(case["config"]))


def test_constructors(folder):
    made_in_c = [
        optimizers.SGD(),
        optimizers.Adam(),
        optimizers.AdamW(),
        optimizers.RMSprop(),
        optimizers.Adagrad(),
        optimizers.SGD(0.5, momentum=0.25, nesterov=True, clipnorm=2),
        optimizers.Adam(beta_1=0.5, beta_2=0.75, epsilon=0.125, amsgrad=True, clipvalue=2),
        optimizers.AdamW(weight_decay=0, global_clipnorm=2, gradient_accumulation_steps=3),
        optimizers.RMSprop(rho=0.5, momentum=0.25, centered=True, weight_decay=0.125),
        optimizers.Adagrad(
            initial_accumulator_value=0.5,
            use_ema=True,
            ema_momentum=0.75,
            ema_overwrite_frequency=4,
        ),
        schedules.ExponentialDecay(0.5, 10, 0.25, staircase=True),
        schedules.InverseTimeDecay(0.5, 10, 0.25),
        schedules.PolynomialDecay(0.5, 10),
        schedules.PolynomialDecay(0.5, 10, end_learning_rate=0, power=2, cycle=True),
        schedules.CosineDecay(0.5, 10),
        schedules.CosineDecay(0, 10, alpha=0.25, warmup_target=0.5, warmup_steps=3),
        schedules.CosineDecayRestarts(0.5, 10),
        schedules.CosineDecayRestarts(0.5, 10, t_mul=1, m_mul=0.75, alpha=0.25),
        schedules.PiecewiseConstantDecay([3, 7], [1, 0.5, 0.25]),
        losses.SparseCategoricalCrossentropy(),
        losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0),
        losses.CategoricalCrossentropy(label_smoothing=0.25, axis=1),
        losses.BinaryCrossentropy(from_logits=True, reduction="sum"),
        losses.MeanSquaredError("mean_with_sample_weight"),
        losses.MeanAbsoluteError(),
        losses.Huber(2.0),
        metrics.Accuracy(),
        metrics.BinaryAccuracy("sign", threshold=0),
        metrics.CategoricalAccuracy(),
        metrics.SparseCategoricalAccuracy(),
        metrics.TopKCategoricalAccuracy(),
        metrics.SparseTopKCategoricalAccuracy(2),
        metrics.Precision(name="precision"),
        metrics.Recall(0.25, top_k=2, class_id=0, name="recall"),
        metrics.AUC(name="auc"),
        metrics.AUC(
            200,
            "PR",
            "minoring",
            "auc",
            thresholds=[0.25, 0.75],
            multi_label=True,
            from_logits=True,
        ),
        metrics.RootMeanSquaredError(),
        metrics.MeanAbsoluteError(),
        metrics.BinaryCrossentropy(from_logits=True),
    ]
    [got] = run_cases(folder, [{"kind": "constructors"}])
    for ours, theirs in zip(got["configs"], made_in_c, strict=True):
        assert_same_config(ours, theirs)


def classifier(units=3, activation="softmax"):
    penalty = keras.regularizers.L1L2(0.01, 0.02)
    hidden = keras.layers.Dense(5, "tanh", kernel_regularizer=penalty, activity_regularizer="l2")
    return keras.Sequential([keras.Input((4,)), hidden, keras.layers.Dense(units, activation)])


def two_heads(keyed):
    x = keras.Input((4,))
    hidden = keras.layers.Dense(5, "tanh")(x)
    price = keras.layers.Dense(1, name="price")(hidden)
    kind = keras.layers.Dense(3, "softmax", name="kind")(hidden)
    return keras.Model(x, {"price": price, "kind": kind} if keyed else [price, kind])


def fit_cases():
    """A model, its compile settings, its targets, and further arguments of fit."""
    rows = 13
    labels, prices, weights = rng.integers(3, size=rows), normal(rows), rng.uniform(0, 2, rows)
    heads = {"price": prices, "kind": labels}
    sparse = "sparse_categorical_crossentropy"
    return [
        (
            classifier(),
            {"loss": sparse, "metrics": ["acc", "acc"], "weighted_metrics": ["acc", sparse]},
            labels,
            {"class_weight": {0: 0.5, 1: 3.0}},
        ),
        (
            classifier(),
            {
                "optimizer": optimizers.Adam(0.05, use_ema=True, ema_momentum=0.6, amsgrad=True),
                "loss": "crossentropy",
                "metrics": ["accuracy", keras.metrics.mean_absolute_error],
            },
            np.eye(3)[labels],
            {"class_weight": {0: 2.0, 1: 1.0, 2: 0.25}},
        ),
        (
            classifier(1, "sigmoid"),
            {
                "optimizer": optimizers.AdamW(random_schedule(3), gradient_accumulation_steps=2),
                "loss": losses.binary_crossentropy,
                "metrics": ["accuracy", "AUC", "recall"],
                "weighted_metrics": [metrics.Precision(0.4, name="p")],
            },
            labels % 2,
            {"sample_weight": weights},
        ),
        (
            two_heads(keyed=False),
            {
                "optimizer": "adagrad",
                "loss": [losses.Huber(0.5), sparse],
                "loss_weights": [0.3, 2.0],
                "metrics": {"kind": "accuracy"},
                "weighted_metrics": [["mae", "mse"], ["accuracy"]],
            },
            heads,
            {"sample_weight": weights},
        ),
        (
            two_heads(keyed=True),
            {
                "optimizer": optimizers.SGD(0.1, 0.9),
                "loss": {"price": "mse", "kind": sparse},
                "loss_weights": {"price": 0.5, "kind": 1.5},
                "metrics": {"price": ["mae"], "kind": ["accuracy"]},
            },
            heads,
            {},
        ),
        (two_heads(keyed=False), {"loss": ["mae", None]}, {"price": prices}, {}),
    ]


def test_fit(folder):
    """The same logs under the same names, and Keras carries on from our file as from its own."""
    x, made, cases = normal(13, 4), fit_cases(), []
    for i, (model, settings, y, extra) in enumerate(made):
        model.compile(**settings, run_eagerly=True)
        model.save(folder / f"{i}.keras")
        weights = {key: value for key, value in extra.items() if key == "sample_weight"}
        np.savez(folder / f"{i}.npz", x=x, **(y if isinstance(y, dict) else {"y": y}), **weights)
        files = {"model": f"{i}.keras", "data": f"{i}.npz", "output": f"{i}-ours.keras"}
        case = {"kind": "fit", "batch_size": 5} | {k: str(folder / v) for k, v in files.items()}
        cases.append(case | {"class_weight": list(extra.get("class_weight", {}).values())})

    for (model, _, given, extra), case, got in zip(
        made, cases, run_cases(folder, cases), strict=True
    ):
        y = given
        if isinstance(given, dict) and not isinstance(model.output, dict):
            y = [given.get(name, np.zeros(13)) for name in model.output_names]
        validation = (x, y, extra.get("sample_weight"))
        options = {"batch_size": 5, "shuffle": False, "verbose": 0, **extra}
        want = model.fit(x, y, epochs=2, validation_data=validation, **options).history
        assert sorted(got) == sorted(want), (sorted(got), sorted(want))
        for name, values in want.items():
            assert_close(got[name], values[-1], what=f"{name} of {case['model']}")

        ours = keras.saving.load_model(case["output"])
        ours.run_eagerly = True
        next_ours, next_theirs = (m.fit(x, y, **options).history for m in (ours, model))
        assert sorted(next_ours) == sorted(next_theirs)
        for name, values in next_theirs.items():
            assert_close(next_ours[name], values, what=f"next {name} of {case['model']}")
        for mine, theirs in zip(ours.weights, model.weights, strict=True):
            assert_close(mine.numpy(), theirs.numpy(), 1e-4, f"{theirs.path} of {case['model']}")


if __name__ == "__main__":
    main()
