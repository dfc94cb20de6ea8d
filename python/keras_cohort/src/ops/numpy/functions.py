"""Elementwise functions of floats."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from keras_cohort.src.convert import cast, promote, to_float, widened
from keras_cohort.src.ops.numpy.arithmetic import maximum
from keras_cohort.src.ops.numpy.logic import where
from keras_cohort.src.tensor import Tensor, apply


def of_floats(name: str) -> Callable[[Any], Tensor]:
    """The library's op of this name."""
    return lambda x: apply(name, to_float(x))


def formula(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Has a function of a float tensor take anything, and compute in single precision."""

    @functools.wraps(function)
    def op(x: Any, *args: Any, **kwargs: Any) -> Tensor:
        tensor = to_float(x)
        return cast(function(widened(tensor), *args, **kwargs), tensor.dtype)

    return op


sqrt = of_floats("sqrt")
exp = of_floats("exp")
expm1 = of_floats("expm1")
log = of_floats("log")
log1p = of_floats("log1p")
sin = of_floats("sin")
cos = of_floats("cos")
tanh = of_floats("tanh")


@formula
def log2(x: Tensor) -> Tensor:
    return log(x) / math.log(2)


@formula
def log10(x: Tensor) -> Tensor:
    return log(x) / math.log(10)


@formula
def tan(x: Tensor) -> Tensor:
    return sin(x) / cos(x)


@formula
def sinh(x: Tensor) -> Tensor:
    return (expm1(x) - expm1(-x)) / 2


@formula
def cosh(x: Tensor) -> Tensor:
    return (exp(x) + exp(-x)) / 2


def arctan2(x1: Any, x2: Any) -> Tensor:
    return apply("atan2", *promote(x1, x2, at_least=float))


@formula
def arctan(x: Tensor) -> Tensor:
    return arctan2(x, 1)


@formula
def arcsin(x: Tensor) -> Tensor:
    return arctan2(x, sqrt((1 - x) * (1 + x)))


@formula
def arccos(x: Tensor) -> Tensor:
    return arctan2(sqrt((1 - x) * (1 + x)), x)


@formula
def arctanh(x: Tensor) -> Tensor:
    return (log1p(x) - log1p(-x)) / 2


@formula
def arccosh(x: Tensor) -> Tensor:
    return log(x + sqrt(x - 1) * sqrt(x + 1))


@formula
def arcsinh(x: Tensor) -> Tensor:
    sign = cast(where(x < 0, -1, 1), x.dtype)
    return sign * log1p(sign * x + x * x / (1 + sqrt(1 + x * x)))


def logaddexp(x1: Any, x2: Any) -> Tensor:
    a, b = promote(x1, x2, at_least=float)
    gap = a - b
    return where(gap != gap, a + b, maximum(a, b) + log1p(exp(-abs(gap))))


def logaddexp2(x1: Any, x2: Any) -> Tensor:
    a, b = promote(x1, x2, at_least=float)
    return logaddexp(a * math.log(2), b * math.log(2)) / math.log(2)
