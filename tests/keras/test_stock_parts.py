"""Each class of keras.optimizers, keras.losses and keras.metrics, on one and on three replicas.

A class that Keras adds fails here until it is supported, or listed in LEFT_OUT and the docs.
"""

import inspect
import itertools
from pathlib import Path

import numpy as np
from support import assert_close, keras, main
from test_training import assert_same_config, normal, random_batch, rng, run_cases, serialize

import tensorflow as tf  # isort: skip

losses, metrics, optimizers = keras.losses, keras.metrics, keras.optimizers
BASES = {"Optimizer", "Loss", "Metric"}
LEFT_OUT = {"MultiOptimizer", "Mean", "Sum"}
REPLICAS = (1, 3)
ROWS, CLASSES = 7, 4

# For each class that has options: its arguments in each case. The first has Keras's defaults.
POINTS = [{"num_thresholds": 9, "class_id": 1}, {"num_thresholds": 1}]
OPTIONS = {
    "LossScaleOptimizer": [{"inner_optimizer": optimizers.Adam(0.01)}],
    "Adafactor": [{}, {"learning_rate": 0.7, "clip_threshold": 0.5, "beta_2_decay": -0.5}],
    "Ftrl": [
        {},
        {"learning_rate": 0.1, "l1_regularization_strength": 0.2, "beta": 0.5},
        {"learning_rate": 0.1, "learning_rate_power": -0.3, "l2_regularization_strength": 0.3},
        {"learning_rate": 0.1, "l2_shrinkage_regularization_strength": 0.1},
    ],
    "Muon": [
        {},
        {"learning_rate": 0.05, "nesterov": False, "rms_rate": None, "exclude_embeddings": False},
        {"learning_rate": 0.05, "exclude_layers": ["^ta.l"], "adam_weight_decay": 0.5},
    ],
    "ScheduleFreeAdamW": [{}, {"learning_rate": 0.05, "warmup_steps": 3}],
    "BinaryFocalCrossentropy": [
        {},
        {"from_logits": True, "apply_class_balancing": True, "label_smoothing": 0.1},
    ],
    "CategoricalFocalCrossentropy": [
        {},
        {"from_logits": True, "alpha": [0.1, 0.2, 0.3, 0.4], "label_smoothing": 0.1},
    ],
    "SparseCategoricalFocalCrossentropy": [
        {},
        {"from_logits": True, "alpha": [0.1, 0.2, 0.3, 0.4], "gamma": 0.5, "ignore_class": 1},
    ],
    "Circle": [{}, {"gamma": 4.0, "remove_diagonal": False}],
    "Dice": [{}, {"axis": (1,)}, {"reduction": "sum"}],
    "Tversky": [{}, {"alpha": 0.2, "beta": 0.7, "axis": [-1]}],
    "AUC": [{}, {"curve": "PRGAIN"}],
    "F1Score": [{}, {"average": "micro"}, {"average": "macro", "threshold": 0.3}],
    "FBetaScore": [{}, {"average": "weighted", "beta": 2.0}],
    "R2Score": [
        {},
        {"class_aggregation": None},
        {"class_aggregation": "variance_weighted_average", "num_regressors": 2},
    ],
    "Precision": [{}, {"thresholds": [0.25, 0.625], "class_id": 2}],
    "TruePositives": [{}, {"thresholds": [0.25, 0.625]}],
    "PrecisionAtRecall": [{"recall": 0.6, **more} for more in [{}, *POINTS]],
    "RecallAtPrecision": [{"precision": 0.5, **more} for more in [{}, *POINTS]],
    "SensitivityAtSpecificity": [{"specificity": 0.4, **more} for more in [{}, *POINTS]],
    "SpecificityAtSensitivity": [{"sensitivity": 0.4, **more} for more in [{}, *POINTS]],
    "SparseTopKCategoricalAccuracy": [{"k": 2}, {"k": 2, "from_sorted_ids": True}],
    "MeanMetricWrapper": [{"fn": losses.huber, "name": "mine", "delta": 0.5}],
    "BinaryIoU": [{}, {"target_class_ids": [1], "threshold": 0.3}],
    "IoU": [{"num_classes": CLASSES, "target_class_ids": [0, 2], "sparse_y_pred": False}],
    "MeanIoU": [{"num_classes": CLASSES, "sparse_y_pred": False, "ignore_class": 1}],
    "OneHotIoU": [{"num_classes": CLASSES, "target_class_ids": [1, 3]}],
    "OneHotMeanIoU": [{"num_classes": CLASSES}],
}

# A part of a class's name, and the targets and predictions that go with it. The first match counts.
INPUTS = [
    (("Sparse", "Generalized"), "labels", "softmax"),
    (("Categorical", "OneHot", "KLD", "F1", "FBeta"), "one-hot", "softmax"),
    (("Hinge",), "binary", "logits"),
    (("Binary", "AUC", "tives", "Precision", "Recall", "Sensitiv"), "binary", "sigmoid"),
    (("Dice", "Tversky", "Poisson"), "binary", "sigmoid"),
    (("IoU", "Circle"), "labels", "logits"),
    (("",), "real", "logits"),
]


def walk(module, base):
    """Each class of the module with each set of its options."""
    for name, kind in inspect.getmembers(module, inspect.isclass):
        if issubclass(kind, base) and name not in BASES | LEFT_OUT:
            yield from ((kind, options) for options in OPTIONS.get(name, [{}]))


def batch_for(kind, options, weighted, rows=ROWS):
    name = kind.__name__
    targets, predictions = next(row[1:] for row in INPUTS if any(part in name for part in row[0]))
    predictions = "logits" if options.get("from_logits") else predictions
    batch = random_batch(targets, (rows, CLASSES), predictions, weighted)
    if name == "CTC":
        labels = rng.integers(1, CLASSES, (rows, 3)) * (np.arange(3) <= np.arange(rows)[:, None])
        batch[:2] = labels, normal(rows, 6, CLASSES)
    elif name == "Circle":
        batch[:2] = batch[0].reshape(-1), batch[1] / np.linalg.norm(batch[1], axis=1)[:, None]
    elif name == "Accuracy":
        batch[:2] = batch[0].round(), batch[1].round()
    elif options.get("from_sorted_ids"):
        batch[:2] = batch[0].reshape(-1).astype("int32"), np.argsort(-batch[1]).astype("int32")
    if "IoU" in name and weighted:  # Keras counts in integers, and wants a weight for each cell
        batch[2] = rng.integers(1, 4, batch[0].shape if name == "BinaryIoU" else rows)
    return batch


def on_replicas(folder, cases):
    """For each case, its results on each count of replicas."""
    results = run_cases(folder, [case | {"replicas": n} for case in cases for n in REPLICAS])
    return [results[i : i + len(REPLICAS)] for i in range(0, len(results), len(REPLICAS))]


def test_optimizers(folder):
    shapes = {"wide": (3, 5), "tall": (4, 2), "embeddings": (3, 2), "cube": (2, 3, 2), "bias": (5,)}
    shared = {"learning_rate": 0.05, "weight_decay": 0.2, "clipnorm": 2.0, "use_ema": True}
    made = []
    for kind, options in walk(optimizers, optimizers.Optimizer):
        made.append(kind(**options))
        if not options:
            made.append(kind(**shared, gradient_accumulation_steps=2))
    cases = [
        {
            "kind": "optimizer",
            "config": serialize(optimizer),
            "names": list(shapes),
            "undecayed": "bi.s$,cube",
            "weights": [normal(*shape) for shape in shapes.values()],
            "gradients": [[normal(3, *shape) / 2 for shape in shapes.values()] for _ in range(4)],
        }
        for optimizer in made
    ]
    for outer, case, results in zip(made, cases, on_replicas(folder, cases), strict=True):
        optimizer = getattr(outer, "inner_optimizer", outer)
        optimizer.exclude_from_weight_decay(var_names=["bi.s$", "cube"])
        weights = [keras.Variable(w, name=n) for w, n in zip(case["weights"], shapes, strict=True)]
        for shares in case["gradients"]:
            optimizer.apply([tf.constant(share.sum(0)) for share in shares], weights)
        for got in results:
            for ours, theirs in zip(got["value"], weights + optimizer.variables, strict=True):
                what = f"{theirs.path} of {case['config']}"
                np.testing.assert_allclose(ours, theirs.numpy(), 1e-4, 5e-6, err_msg=what)
            assert_same_config(got["config"], optimizer)


def test_losses(folder):
    made, cases = [], []
    for (kind, options), weighted in itertools.product(walk(losses, losses.Loss), (False, True)):
        made.append(kind(**options))
        cases.append({"kind": "loss", "batch": batch_for(kind, options, weighted)})
    # Each cross-entropy takes the logits behind either activation.
    for kind, activation in itertools.product(
        (losses.BinaryCrossentropy, losses.BinaryFocalCrossentropy, losses.CategoricalCrossentropy),
        ("softmax", "sigmoid"),
    ):
        made.append(kind())
        batch = batch_for(kind, {"from_logits": True}, weighted=False)
        cases.append({"kind": "loss", "batch": batch, "activation": activation})
    made.append(losses.Hinge())
    cases.append({"kind": "loss", "batch": [np.array([[0], [1], [1], [-1]]), normal(4, 1)]})
    cases = [case | {"config": serialize(loss)} for loss, case in zip(made, cases, strict=True)]
    for loss, case, results in zip(made, cases, on_replicas(folder, cases), strict=True):
        targets, x, *weights = (tf.constant(array) for array in case["batch"])
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = loss(targets, keras.activations.get(case.get("activation"))(x), *weights)
        gradient = tf.convert_to_tensor(tape.gradient(value, x))
        for got in results:
            assert_close(got["value"], value, what=str(case["config"]))
            assert_close(got["gradient"], gradient, 1e-4, f"gradient of {case['config']}")
            assert_same_config(got["config"], loss)


def test_metrics(folder):
    made, cases = [], []
    for (kind, options), weighted in itertools.product(
        walk(metrics, metrics.Metric), (False, True)
    ):
        made.append(kind(**options))
        batches = [batch_for(kind, options, weighted, rows) for rows in (23, 2)]
        cases.append({"kind": "metric", "config": serialize(made[-1]), "batches": batches})
    for metric, case, results in zip(made, cases, on_replicas(folder, cases), strict=True):
        for batch in case["batches"]:
            metric.update_state(*batch)
        want = np.atleast_1d(metric.result())
        for got in results:
            assert_close(got["values"], want, 2e-5, str(case["config"]))
            assert_close(got["value"], want.mean(), 2e-5, str(case["config"]))
            if type(metric) is not metrics.MeanMetricWrapper:
                assert_same_config(got["config"], metric)


def test_names(folder):
    """Each of Keras's names for a metric without options gives that metric."""
    named = {}
    for name, kind in keras.src.metrics.ALL_OBJECTS_DICT.items():
        parameters = inspect.signature(kind).parameters.values()
        needs_none = all(each.default is not each.empty for each in parameters)
        if needs_none and kind.__name__ not in BASES | LEFT_OUT | {"Accuracy"}:
            named[name] = kind
    cases = [{"kind": "metric", "config": name, "batches": []} for name in named]
    for kind, got in zip(named.values(), run_cases(folder, cases), strict=True):
        assert got["config"]["class_name"] == kind.__name__


def test_constructors(folder):
    plain = "Nadam Adamax Lamb Lion Adadelta Ftrl ScheduleFreeAdamW Adafactor"
    made = [getattr(optimizers, name)() for name in plain.split()]
    made.append(optimizers.Muon(exclude_layers=["head", "^out"]))
    plain = """MeanAbsolutePercentageError MeanSquaredLogarithmicError LogCosh Poisson Hinge
        SquaredHinge CategoricalHinge KLDivergence CTC CosineSimilarity Dice Circle
        CategoricalGeneralizedCrossEntropy BinaryFocalCrossentropy
        SparseCategoricalFocalCrossentropy"""
    made += [getattr(losses, name)() for name in plain.split()]
    made += [
        losses.CategoricalFocalCrossentropy([0.25, 0.5]),
        losses.Tversky(0.25, axis=[1, 2]),
        metrics.TruePositives(name="true_positives"),
        metrics.FalsePositives(name="false_positives"),
        metrics.TrueNegatives(name="true_negatives"),
        metrics.FalseNegatives([0.25, 0.5], "false_negatives"),
        metrics.F1Score(),
        metrics.FBetaScore("macro", 2.0, 0.5),
        metrics.R2Score(),
        metrics.CosineSimilarity(),
        metrics.PearsonCorrelation(),
        metrics.ConcordanceCorrelation(),
        metrics.PrecisionAtRecall(0.5, name="precision_at_recall"),
        metrics.RecallAtPrecision(0.5, name="recall_at_precision"),
        metrics.SensitivityAtSpecificity(0.5, name="sensitivity_at_specificity"),
        metrics.SpecificityAtSensitivity(0.5, name="specificity_at_sensitivity"),
        metrics.BinaryIoU(name="binary_io_u"),
        metrics.IoU(3, [0, 2], name="io_u"),
    ]
    [got] = run_cases(folder, [{"kind": "more constructors"}])
    for ours, theirs in zip(got["configs"], made, strict=True):
        assert_same_config(ours, theirs)


def test_the_docs_list_what_is_left_out():
    page = (Path(__file__).parents[2] / "docs" / "keras.md").read_text()
    listed = page[page.index("| Left out |") :].split("\n\n")[0]
    assert all(f"`{name}`" in listed for name in LEFT_OUT)


if __name__ == "__main__":
    main()
