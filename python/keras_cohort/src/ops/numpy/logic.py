"""Comparisons, logic, bits and choices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from keras.src import backend

from keras_cohort.src.convert import FLOATS, cast, convert_to_tensor, operand, promote
from keras_cohort.src.tensor import Tensor, apply

Binary = Callable[[Any, Any], Tensor]


def _comparison(name: str) -> Binary:
    return lambda x1, x2: apply(name, *promote(x1, x2))


equal = _comparison("equal")
not_equal = _comparison("not_equal")
less = _comparison("less")
less_equal = _comparison("less_equal")
greater = _comparison("greater")
greater_equal = _comparison("greater_equal")


def _logical(name: str) -> Binary:
    return lambda x1, x2: apply(name, cast(x1, "bool"), cast(x2, "bool"))


logical_and = _logical("logical_and")
logical_or = _logical("logical_or")
logical_xor = _logical("not_equal")


def logical_not(x: Any) -> Tensor:
    return apply("logical_not", cast(x, "bool"))


def _bitwise(name: str, for_bools: Binary) -> Binary:
    def op(x: Any, y: Any) -> Tensor:
        a, b = promote(x, y)
        return for_bools(a, b) if a.dtype == "bool" else apply(name, a, b)

    return op


bitwise_and = _bitwise("bitwise_and", logical_and)
bitwise_or = _bitwise("bitwise_or", logical_or)
bitwise_xor = _bitwise("bitwise_xor", logical_xor)
bitwise_left_shift = left_shift = _comparison("shift_left")
bitwise_right_shift = right_shift = _comparison("shift_right")


def bitwise_invert(x: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    return logical_not(tensor) if tensor.dtype == "bool" else operand(-1, tensor.dtype) - tensor


bitwise_not = bitwise_invert


def isnan(x: Any) -> Tensor:
    return apply("is_nan", convert_to_tensor(x))


def isfinite(x: Any) -> Tensor:
    return apply("is_finite", convert_to_tensor(x))


def isposinf(x: Any) -> Tensor:
    return equal(x, math.inf)


def isneginf(x: Any) -> Tensor:
    return equal(x, -math.inf)


def isinf(x: Any) -> Tensor:
    return isposinf(x) | isneginf(x)


def isreal(x: Any) -> Tensor:
    return cast(apply("ones_like", convert_to_tensor(x)), "bool")


def isclose(
    x1: Any, x2: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    a, b = promote(x1, x2)
    if a.dtype not in FLOATS:
        a, b = cast(a, "float32"), cast(b, "float32")
    close = equal(a, b) | (isfinite(b) & (abs(a - b) <= atol + rtol * abs(b)))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def where(condition: Any, x1: Any = None, x2: Any = None) -> Tensor:
    if x1 is None and x2 is None:
        return convert_to_tensor(backend.ops.numpy.nonzero(condition))
    if x1 is None or x2 is None:
        raise ValueError("`x1` and `x2` either both should be `None` or both should have values")
    return apply("where", cast(condition, "bool"), *promote(x1, x2))


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Tensor:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return convert_to_tensor(default)
