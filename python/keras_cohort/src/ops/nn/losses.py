"""Class encodings and cross-entropies."""

from __future__ import annotations

from typing import Any

from keras.src.backend import config

from keras_cohort.src.checks import require
from keras_cohort.src.convert import cast, convert_to_tensor, to_float
from keras_cohort.src.ops import numpy as knp
from keras_cohort.src.ops.nn.activations import below_maximum, log_softmax, softplus
from keras_cohort.src.tensor import Tensor, apply, whole_axis


def one_hot(
    x: Any, num_classes: Any, axis: int = -1, dtype: Any = None, sparse: bool = False
) -> Tensor:
    places = convert_to_tensor(x, "int32", sparse=sparse)
    is_class = knp.expand_dims(places, -1) == knp.arange(num_classes)
    return cast(knp.moveaxis(is_class, -1, axis), dtype or config.floatx())


def multi_hot(
    x: Any, num_classes: Any, axis: int = -1, dtype: Any = None, sparse: bool = False
) -> Tensor:
    return knp.max(one_hot(x, num_classes, axis, dtype, sparse), axis=int(knp.ndim(x) > 1))


def _clipped(probabilities: Tensor) -> Tensor:
    return knp.clip(probabilities, config.epsilon(), 1 - config.epsilon())


def _log_of_normalized(probabilities: Tensor, axis: int) -> Tensor:
    return knp.log(_clipped(probabilities / knp.sum(probabilities, axis, keepdims=True)))


def _pair(target: Any, output: Any) -> tuple[Tensor, Tensor]:
    guess = to_float(output)
    truth = cast(target, guess.dtype)
    if truth.dims != guess.dims:
        raise ValueError(
            "Arguments `target` and `output` must have the same shape. "
            f"Received: target.shape={truth.shape}, output.shape={guess.shape}"
        )
    return truth, guess


def categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Tensor:
    truth, guess = _pair(target, output)
    if guess.ndim < 1:
        raise ValueError("Arguments `target` and `output` must be at least rank 1.")
    logs = log_softmax(guess, axis) if from_logits else _log_of_normalized(guess, axis)
    return -knp.sum(truth * logs, axis)


def sparse_categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Tensor:
    labels, guess = cast(target, "int32"), to_float(output)
    if guess.ndim < 1:
        raise ValueError("Argument `output` must be at least rank 1.")
    axis = whole_axis(guess, axis)
    classes, others = guess.dims[axis], guess.dims[:axis] + guess.dims[axis + 1 :]
    if labels.ndim == guess.ndim and 1 in (labels.dims[axis], labels.dims[-1]):
        labels = knp.squeeze(labels, axis if labels.dims[axis] == 1 else -1)
    if labels.dims != others:
        raise ValueError(
            "Arguments `target` and `output` must have the same shape up until the last "
            f"dimension: target.shape={labels.shape}, output.shape={guess.shape}"
        )
    is_class = (labels >= 0) & (labels < classes)
    require(is_class, labels, f"label {{}} is not one of the classes 0 to {classes - 1}")

    def at_labels(values: Tensor) -> Tensor:
        picked = apply("take_along_axis", values, knp.expand_dims(labels, axis), axis)
        return knp.squeeze(picked, axis)

    if not from_logits:
        return -knp.log(_clipped(at_labels(guess) / knp.sum(guess, axis)))
    shifted = below_maximum(guess, axis)
    return knp.log(knp.sum(knp.exp(shifted), axis)) - at_labels(shifted)


def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Tensor:
    truth, guess = _pair(target, output)
    if from_logits:
        return truth * softplus(-guess) + (1 - truth) * softplus(guess)
    guess = _clipped(guess)
    return -(truth * knp.log(guess) + (1 - truth) * knp.log(1 - guess))


def psnr(x1: Any, x2: Any, max_val: Any) -> Tensor:
    a, b = to_float(x1), to_float(x2)
    if a.dims != b.dims:
        raise ValueError(f"Input shapes {a.shape} and {b.shape} must match for PSNR calculation.")
    return 10 * knp.log10(cast(max_val, b.dtype) ** 2 / knp.mean((a - b) ** 2))
