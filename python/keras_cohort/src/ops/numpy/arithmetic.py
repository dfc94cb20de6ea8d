"""Elementwise arithmetic."""

from __future__ import annotations

from typing import Any

from keras_cohort.src.convert import (
    FLOATS,
    cast,
    convert_to_tensor,
    largest,
    operand,
    promote,
    to_float,
)
from keras_cohort.src.ops.numpy.logic import where
from keras_cohort.src.tensor import Tensor, apply


def _numbers(x1: Any, x2: Any) -> tuple[Tensor, Tensor]:
    a, b = promote(x1, x2)
    return (cast(a, "int32"), cast(b, "int32")) if a.dtype == "bool" else (a, b)


def add(x1: Any, x2: Any) -> Tensor:
    a, b = promote(x1, x2)
    return apply("logical_or" if a.dtype == "bool" else "add", a, b)


def subtract(x1: Any, x2: Any) -> Tensor:
    return apply("sub", *promote(x1, x2))


def multiply(x1: Any, x2: Any) -> Tensor:
    a, b = promote(x1, x2)
    return apply("logical_and" if a.dtype == "bool" else "mul", a, b)


def divide(x1: Any, x2: Any) -> Tensor:
    return apply("div", *promote(x1, x2, at_least=float))


true_divide = divide


def divide_no_nan(x1: Any, x2: Any) -> Tensor:
    a, b = promote(x1, x2, at_least=float)
    is_zero = b == 0
    # The divisor is replaced too, or its gradient would be NaN.
    return where(is_zero, 0, a / where(is_zero, 1, b))


def floor_divide(x1: Any, x2: Any) -> Tensor:
    return apply("floor_div", *_numbers(x1, x2))


def mod(x1: Any, x2: Any) -> Tensor:
    return apply("mod", *_numbers(x1, x2))


def _whole_power(x: Tensor, exponent: int) -> Tensor:
    if exponent <= 1:
        return x if exponent else apply("ones_like", x)
    squared = apply("square", _whole_power(x, exponent // 2))
    return squared * x if exponent % 2 else squared


def power(x1: Any, x2: Any) -> Tensor:
    base, exponent = _numbers(x1, x2)
    # Products are faster than pow, and every order of their gradients is finite at 0.
    if type(x2) in (int, float) and x2 in range(9):
        return _whole_power(base, int(x2))
    if base.dtype in FLOATS:
        return apply("pow", base, exponent)
    result = operand(1, base.dtype)
    for _ in range(6):  # any higher power of an integer other than 0 or ±1 overflows
        result = where(exponent % 2 == 1, result * base, result)
        base, exponent = base * base, exponent // 2
    return where((base == 0) & (exponent > 0), 0, result)


def negative(x: Any) -> Tensor:
    return apply("neg", convert_to_tensor(x))


def absolute(x: Any) -> Tensor:
    x = convert_to_tensor(x)
    return apply("alias" if x.dtype == "bool" else "abs", x)


abs = absolute


def sign(x: Any) -> Tensor:
    return apply("sign", convert_to_tensor(x))


def square(x: Any) -> Tensor:
    x = convert_to_tensor(x)
    return apply("square", cast(x, "int32") if x.dtype == "bool" else x)


def reciprocal(x: Any) -> Tensor:
    return divide(1, x)


def maximum(x1: Any, x2: Any) -> Tensor:
    a, b = promote(x1, x2)
    return apply("logical_or" if a.dtype == "bool" else "maximum", a, b)


def minimum(x1: Any, x2: Any) -> Tensor:
    a, b = promote(x1, x2)
    return apply("logical_and" if a.dtype == "bool" else "minimum", a, b)


def clip(x: Any, x_min: Any, x_max: Any) -> Tensor:
    x = convert_to_tensor(x)
    x = cast(x, "int32") if x.dtype == "bool" else x
    if x_min is None or x_max is None:
        x = x if x_min is None else maximum(x, x_min)
        return convert_to_tensor(x) if x_max is None else minimum(x, x_max)
    return apply("clip", *promote(x, x_min, x_max))


def floor(x: Any) -> Tensor:
    return apply("floor", to_float(x))


def ceil(x: Any) -> Tensor:
    return apply("ceil", to_float(x))


def trunc(x: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    return where(tensor < 0, ceil(tensor), floor(tensor)) if tensor.dtype in FLOATS else tensor


def round(x: Any, decimals: int = 0) -> Tensor:
    tensor = convert_to_tensor(x)
    if decimals >= 0 and tensor.dtype not in FLOATS:
        return tensor
    if decimals == 0:
        return apply("round", tensor)
    scale = 10.0**decimals
    return cast(apply("round", cast(tensor, "float32") * scale) / scale, tensor.dtype)


def nan_to_num(x: Any, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    tensor = convert_to_tensor(x)
    if tensor.dtype not in FLOATS:
        return tensor
    most = largest(tensor.dtype)
    tensor = where(tensor != tensor, nan, tensor)
    tensor = where(tensor > most, most if posinf is None else posinf, tensor)
    return where(tensor < -most, -most if neginf is None else neginf, tensor)


def real(x: Any) -> Tensor:
    return convert_to_tensor(x)


conj = conjugate = real


def imag(x: Any) -> Tensor:
    return apply("zeros_like", convert_to_tensor(x))
