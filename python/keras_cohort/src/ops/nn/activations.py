"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

from keras_cohort.src.convert import FLOATS, convert_to_tensor
from keras_cohort.src.gradients import stop_gradient
from keras_cohort.src.ops import numpy as knp
from keras_cohort.src.ops.numpy.functions import formula, of_floats
from keras_cohort.src.tensor import Tensor, apply, whole_axis

sigmoid = of_floats("sigmoid")
softplus = of_floats("softplus")
tanh = of_floats("tanh")


def relu(x: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    return apply("relu", tensor) if tensor.dtype in FLOATS else knp.maximum(tensor, 0)


def relu6(x: Any) -> Tensor:
    tensor = relu(x)
    return knp.where(tensor >= 6, 6, tensor)


@formula
def leaky_relu(x: Tensor, negative_slope: float = 0.2) -> Tensor:
    return knp.where(x >= 0, x, x * negative_slope)


@formula
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    # Large values stay out of the exponential, whose gradient would turn them into NaN.
    return knp.where(x > 0, x, alpha * knp.expm1(knp.where(x > 0, 0, x)))


@formula
def selu(x: Tensor) -> Tensor:
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@formula
def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return knp.where(x > 0, x, alpha * knp.expm1(knp.where(x > 0, 0, x) / alpha))


@formula
def gelu(x: Tensor, approximate: bool = True) -> Tensor:
    return apply("gelu_tanh" if approximate else "gelu", x)


@formula
def silu(x: Tensor) -> Tensor:
    return x * sigmoid(x)


@formula
def log_sigmoid(x: Tensor) -> Tensor:
    return -softplus(-x)


@formula
def softsign(x: Tensor) -> Tensor:
    return x / (abs(x) + 1)


@formula
def hard_sigmoid(x: Tensor) -> Tensor:
    return relu6(x + 3) / 6


@formula
def hard_silu(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x)


@formula
def hard_tanh(x: Tensor) -> Tensor:
    return knp.clip(x, -1, 1)


@formula
def sparse_sigmoid(x: Tensor) -> Tensor:
    return (hard_tanh(x) + 1) / 2


@formula
def sparse_plus(x: Tensor) -> Tensor:
    return knp.where(x < 1, sparse_sigmoid(x) ** 2, x)


@formula
def tanh_shrink(x: Tensor) -> Tensor:
    return x - tanh(x)


@formula
def soft_shrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    return x - knp.clip(x, -threshold, threshold)


@formula
def hard_shrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    return knp.where(abs(x) > threshold, x, 0)


def threshold(x: Any, threshold: float, default_value: float) -> Tensor:
    return knp.where(knp.greater(x, threshold), x, default_value)


@formula
def glu(x: Tensor, axis: int = -1) -> Tensor:
    if x.dims[whole_axis(x, axis)] % 2:
        raise ValueError(f"axis size must be divisible by 2. Received: x.shape={x.shape}")
    values, gates = knp.split(x, 2, axis)
    return values * sigmoid(gates)


def below_maximum(x: Tensor, axis: Any) -> Tensor:
    """Shifts x so that its exponential cannot overflow."""
    lowest = -math.inf if 0 in x.dims else None
    return knp.subtract(x, stop_gradient(knp.max(x, axis, keepdims=True, initial=lowest)))


def _is_within_rows(x: Tensor, axis: Any) -> bool:
    return isinstance(axis, int) and -x.ndim <= axis < x.ndim and x.dims[axis] >= 0


@formula
def softmax(x: Tensor, axis: Any = -1) -> Tensor:
    if _is_within_rows(x, axis):
        return apply("softmax", x, axis)
    powers = knp.exp(below_maximum(x, axis))
    return powers / knp.sum(powers, axis, keepdims=True)


@formula
def log_softmax(x: Tensor, axis: Any = -1) -> Tensor:
    if _is_within_rows(x, axis):
        return apply("log_softmax", x, axis)
    shifted = below_maximum(x, axis)
    return shifted - knp.log(knp.sum(knp.exp(shifted), axis, keepdims=True))


@formula
def sparsemax(x: Tensor, axis: int = -1) -> Tensor:
    """The nearest point of the simplex: x less a threshold, or zero."""
    rows = knp.moveaxis(x, axis, -1)
    falling = -knp.sort(-rows)
    thresholds = (knp.cumsum(falling, -1) - 1) / (knp.arange(rows.dims[-1]) + 1)
    return knp.moveaxis(relu(rows - knp.max(thresholds, -1, keepdims=True)), -1, axis)
