"""Ops that make tensors."""

from __future__ import annotations

import math
from typing import Any

from keras.src.backend import config

from keras_cohort._binding.handles import DType, Shape
from keras_cohort.src.convert import (
    FLOATS,
    cast,
    convert_to_tensor,
    operand,
    promote,
    resolve_dtype,
)
from keras_cohort.src.ops.numpy.logic import where
from keras_cohort.src.ops.numpy.shapes import moveaxis, reshaped
from keras_cohort.src.tensor import Extent, Tensor, apply, dim_of, dims_of, whole_axis


def array(x: Any, dtype: Any = None) -> Tensor:
    return convert_to_tensor(x, dtype)


def _filled(dims: tuple[int, ...], value: Any, dtype: Any) -> Tensor:
    return apply("broadcast_to", operand(value, resolve_dtype(dtype)), Shape(dims))


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return _filled(dims_of(shape), fill_value, dtype)


def zeros(shape: Any, dtype: Any = None) -> Tensor:
    return apply("zeros", DType(resolve_dtype(dtype)), Shape(dims_of(shape)))


def ones(shape: Any, dtype: Any = None) -> Tensor:
    return full(shape, 1, dtype)


def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    like = convert_to_tensor(x)
    return _filled(like.dims, fill_value, dtype or like.dtype)


def zeros_like(x: Any, dtype: Any = None) -> Tensor:
    return full_like(x, 0, dtype)


def ones_like(x: Any, dtype: Any = None) -> Tensor:
    return full_like(x, 1, dtype)


empty, empty_like = zeros, zeros_like


def count_up(dim: int) -> Tensor:
    """0, 1, ... as int32. Along the batch, each replica has its own part of those."""
    numbers = apply("range", dim)
    return numbers + cast(apply("rows_before"), "int32") * -dim if dim < 0 else numbers


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    if stop is None:
        start, stop = 0, start
    step = 1 if step is None else step
    dtype = resolve_dtype(dtype or promote(start, stop, step)[0].dtype)
    if isinstance(stop, Extent) and start == 0 and step == 1:
        return cast(count_up(dim_of(stop)), dtype)
    if float(step) == 0:
        raise ValueError("arange: the step is 0")
    steps = count_up(max(0, math.ceil((float(stop) - float(start)) / float(step))))
    first, by = promote(start, step)
    wide = "float32" if first.dtype in FLOATS else "int32"
    return cast(cast(steps, wide) * cast(by, wide) + cast(first, wide), dtype)


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    first, last = promote(start, stop, at_least=float)
    dtype, num = resolve_dtype(dtype or first.dtype), int(num)
    if num < 0:
        raise ValueError(f"`num` must be a non-negative integer. Received: num={num}")
    first, last = cast(first, "float32"), cast(last, "float32")
    intervals = num - 1 if endpoint else num
    step = (last - first) / max(intervals, 1)
    places = reshaped(count_up(num), (num,) + (1,) * step.ndim)
    values = first + cast(places, "float32") * step
    if endpoint and num > 1:
        values = where(places == intervals, last, values)
    values = cast(moveaxis(values if dtype in FLOATS else apply("floor", values), 0, axis), dtype)
    return (values, step if intervals > 0 else step * math.nan) if retstep else values


def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    exponents = linspace(start, stop, num, endpoint, axis=axis)
    return cast(base**exponents, dtype or exponents.dtype)


def _diagonals(rows: Any, columns: Any) -> Tensor:
    """For each place of a matrix, the number of the diagonal that it lies on."""
    return count_up(int(rows if columns is None else columns)) - count_up(int(rows))[:, None]


def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tensor:
    return cast(_diagonals(N, M) == k, dtype or config.floatx())


def identity(n: Any, dtype: Any = None) -> Tensor:
    return eye(n, dtype=dtype)


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tensor:
    return cast(_diagonals(N, M) <= k, dtype or config.floatx())


def _triangle(x: Any, k: Any, is_lower: bool) -> Tensor:
    tensor = convert_to_tensor(x)
    columns = tensor.dims[whole_axis(tensor, -1)]
    rows = tensor.dims[whole_axis(tensor, -2)] if tensor.ndim > 1 else columns
    diagonals = _diagonals(rows, columns)
    return where(diagonals <= k if is_lower else diagonals >= k, tensor, operand(0, tensor.dtype))


def tril(x: Any, k: Any = 0) -> Tensor:
    return _triangle(x, k, is_lower=True)


def triu(x: Any, k: Any = 0) -> Tensor:
    return _triangle(x, k, is_lower=False)
