"""Ops that few programs use."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras.src import backend
from keras.src.backend import config
from keras.src.backend.common.backend_utils import vectorize_impl

from keras_cohort._binding.handles import DType
from keras_cohort.src.convert import cast, convert_to_tensor, promote, resolve_dtype, to_float
from keras_cohort.src.ops.numpy import reductions, shapes
from keras_cohort.src.ops.numpy.arithmetic import maximum, power, sign
from keras_cohort.src.ops.numpy.creation import arange, ones_like
from keras_cohort.src.ops.numpy.functions import cosh, formula, log, sin
from keras_cohort.src.ops.numpy.indexing import diagonal
from keras_cohort.src.ops.numpy.logic import isnan, where
from keras_cohort.src.tensor import Tensor, apply


@formula
def sinc(x: Tensor) -> Tensor:
    angle = math.pi * where(x == 0, 1, x)
    return where(x == 0, 1, sin(angle) / angle)


@formula
def i0(x: Tensor) -> Tensor:
    """The mean of cosh(x cos t) over a quarter turn, for which the midpoint rule is very exact."""
    cosines = np.cos((np.arange(24) + 0.5) * math.pi / 48)
    return reductions.mean(cosh(x[..., None] * cosines), -1)


def bartlett(x: Any) -> Tensor:
    return cast(np.bartlett(int(x)), config.floatx())


def kaiser(x: Any, beta: Any) -> Tensor:
    return cast(np.kaiser(int(x), float(beta)), config.floatx())


def heaviside(x1: Any, x2: Any) -> Tensor:
    x, at_zero = promote(x1, x2, at_least=float)
    return where(x == 0, at_zero, maximum(sign(x), 0))


def ldexp(x1: Any, x2: Any) -> Tensor:
    exponents = convert_to_tensor(x2)
    if "float" in exponents.dtype:
        raise TypeError(f"ldexp exponent must be an integer type, not {exponents.dtype}")
    x = to_float(x1)
    return cast(x * power(2.0, cast(exponents, "float32")), x.dtype)


def lcm(x1: Any, x2: Any) -> Tensor:
    from keras.src.ops.numpy import gcd  # which Keras composes, after it has imported this

    a, b = promote(x1, x2)
    return abs(a // cast(gcd(a, b), a.dtype) * b)


def view(x: Any, dtype: Any = None) -> Tensor:
    tensor = convert_to_tensor(x)
    wanted = resolve_dtype(dtype or tensor.dtype)
    if np.dtype(wanted).itemsize == np.dtype(tensor.dtype).itemsize and "bool" not in wanted:
        return apply("bitcast", tensor, DType(wanted))
    return convert_to_tensor(tensor.to_array().view(wanted))


def _bits(x: Tensor) -> Tensor:
    return view(x, f"int{8 * np.dtype(x.dtype).itemsize}")


def signbit(x: Any) -> Tensor:
    return _bits(to_float(x)) < 0


def nextafter(x1: Any, x2: Any) -> Tensor:
    x, goal = promote(x1, x2, at_least=float)
    start = where(x == 0, x * 0 * sign(goal) * where(signbit(x), -ones_like(x), 1), x)
    is_outwards = (x == 0) | ((goal > x) == (x > 0))
    moved = view(where(is_outwards, _bits(start) + 1, _bits(start) - 1), x.dtype)
    return where(isnan(x) | isnan(goal), math.nan, where(x == goal, goal, moved))


def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return reductions.sum(diagonal(x, offset, axis1, axis2), -1)


def slogdet(x: Any) -> tuple[Tensor, Tensor]:
    factors = backend.ops.linalg.determinant_factors(x)
    return reductions.prod(sign(factors), -1), reductions.sum(log(abs(factors)), -1)


def cross(
    x1: Any, x2: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    if axis is not None:
        axisa = axisb = axisc = axis
    first, second = promote(x1, x2)
    a, b = (
        list[Any](shapes.unstack(first, axis=axisa)),
        list[Any](shapes.unstack(second, axis=axisb)),
    )
    if not {len(a), len(b)} <= {2, 3}:
        raise ValueError("Dimension must be either 2 or 3 for cross product")
    if len(a) == len(b) == 2:
        return convert_to_tensor(a[0] * b[1] - a[1] * b[0])
    a, b = [*a, 0], [*b, 0]
    return shapes.stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)


def kron(x1: Any, x2: Any) -> Tensor:
    a, b = promote(x1, x2)
    rank = max(a.ndim, b.ndim)
    pairs = list(zip(*[(1,) * (rank - t.ndim) + t.dims for t in (a, b)], strict=True))
    outer = shapes.reshaped(a, [extent for m, _ in pairs for extent in (m, 1)])
    inner = shapes.reshaped(b, [extent for _, n in pairs for extent in (1, n)])
    return shapes.reshaped(outer * inner, [m * n for m, n in pairs])


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    column = convert_to_tensor(x)
    exponents = arange(len(column) if N is None else N)
    powers = power(column[:, None], exponents if increasing else shapes.flip(exponents))
    return cast(powers, column.dtype)


def rot90(array: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    x = convert_to_tensor(array)
    if x.ndim < 2:
        raise ValueError(f"Input array must have at least 2 dimensions. Received: {x.shape}")
    if len(set(shapes.resolve_axes(axes, x.ndim))) != 2:
        raise ValueError(f"Invalid axes: {axes}. Axes must be two different dimensions.")
    for _ in range(k % 4):
        x = shapes.swapaxes(shapes.flip(x, axes[1]), *axes)
    return x


def column_stack(xs: Sequence[Any]) -> Tensor:
    return shapes.concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in promote(*xs)], 1)


def unravel_index(indices: Any, shape: Any) -> tuple[Tensor, ...]:
    if None in shape:
        raise ValueError(f"`shape` argument cannot contain `None`. Received: shape={shape}")
    flat, lengths = convert_to_tensor(indices), [int(each) for each in shape]
    return tuple(flat // math.prod(lengths[i + 1 :]) % n for i, n in enumerate(lengths))


def vectorize(pyfunc: Callable[..., Any], *, excluded: Any = None, signature: Any = None) -> Any:
    def mapped(function: Callable[..., Any], axes: Sequence[int | None]) -> Callable[..., Any]:
        def over_rows(*given: Any) -> Any:
            def on_row(row: list[Any]) -> Any:
                return function(*[x if y is None else y for x, y in zip(given, row, strict=True)])

            rows = [None if axis is None else x for x, axis in zip(given, axes, strict=True)]
            return backend.ops.map(on_row, rows)

        return over_rows

    return vectorize_impl(pyfunc, mapped, excluded=excluded, signature=signature)
