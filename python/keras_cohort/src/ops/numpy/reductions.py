"""Reductions and running totals. Over the batch axis, a reduction covers all replicas."""

from __future__ import annotations

import builtins
import math
from typing import Any

from keras_cohort._binding.handles import Axes
from keras_cohort.src.convert import FLOATS, cast, convert_to_tensor, to_float, widened
from keras_cohort.src.ops.numpy.arithmetic import maximum, minimum
from keras_cohort.src.ops.numpy.shapes import ravel, reshaped, resolve_axes
from keras_cohort.src.tensor import (
    Tensor,
    apply,
    apply_on_own_rows,
    apply_summing,
    extent_of,
    whole_axis,
)


def _total_type(dtype: str) -> str:
    """Narrow integers are added up in 32 bits."""
    return dtype if dtype in FLOATS else "uint32" if dtype.startswith("u") else "int32"


def _reduce(name: str, x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    own = apply_on_own_rows(name, x, Axes(resolve_axes(axis, x.ndim), bool(keepdims)))
    if own.has_batch or not x.has_batch:
        return own
    return apply(name, apply("all_gather", reshaped(own, (1, *own.dims)), 0), Axes((0,)))


def sum(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    tensor = convert_to_tensor(x)
    dtype = _total_type(tensor.dtype)
    axes = Axes(resolve_axes(axis, tensor.ndim), bool(keepdims))
    return cast(apply_summing("sum", widened(cast(tensor, dtype)), axes), dtype)


def prod(x: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    tensor = convert_to_tensor(x)
    return _reduce("prod", cast(tensor, dtype or _total_type(tensor.dtype)), axis, keepdims)


def mean(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    tensor = to_float(x)
    count = extent_of(math.prod(tensor.dims[each] for each in resolve_axes(axis, tensor.ndim)))
    return cast(sum(widened(tensor), axis, keepdims) / count, tensor.dtype)


def var(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    tensor = to_float(x)
    centered = widened(tensor) - mean(widened(tensor), axis, keepdims=True)
    return cast(mean(apply("square", centered), axis, keepdims), tensor.dtype)


def std(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return apply("sqrt", var(x, axis, keepdims))


def average(x: Any, axis: Any = None, weights: Any = None) -> Tensor:
    if weights is None:
        return mean(x, axis)
    values, shares = convert_to_tensor(x), convert_to_tensor(weights)
    if shares.ndim == 1 and values.ndim > 1 and axis is not None:
        later = values.ndim - 1 - resolve_axes(axis, values.ndim)[0]
        shares = reshaped(shares, shares.dims + (1,) * later)
    weighted = to_float(values * shares)
    return sum(weighted, axis) / sum(apply("ones_like", weighted) * shares, axis)


def _extreme(name: str, x: Any, axis: Any, keepdims: bool, initial: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    if initial is not None:
        join = maximum if name == "max" else minimum
        return join(_reduce(name, tensor, axis, keepdims), cast(initial, tensor.dtype))
    if builtins.any(tensor.dims[each] == 0 for each in resolve_axes(axis, tensor.ndim)):
        raise ValueError(f"Cannot compute the {name} of an empty tensor without `initial`.")
    return _reduce(name, tensor, axis, keepdims)


def max(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    return _extreme("max", x, axis, keepdims, initial)


def min(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    return _extreme("min", x, axis, keepdims, initial)


def ptp(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return max(x, axis, keepdims) - min(x, axis, keepdims)


def any(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return _reduce("any", cast(x, "bool"), axis, keepdims)


def all(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return _reduce("all", cast(x, "bool"), axis, keepdims)


def count_nonzero(x: Any, axis: Any = None) -> Tensor:
    return sum(cast(x, "bool"), axis)


def along(x: Any, axis: Any) -> tuple[Tensor, int]:
    """The tensor and axis for an op along one whole axis, which with None is all elements."""
    tensor = convert_to_tensor(x)
    if axis is None or tensor.ndim == 0:
        tensor, axis = ravel(tensor), 0
    return tensor, whole_axis(tensor, axis)


def _place_of(name: str, x: Any, axis: Any, keepdims: bool) -> Tensor:
    tensor = convert_to_tensor(x)
    places = apply(name, *along(tensor, axis))
    axes = resolve_axes(axis, tensor.ndim) if keepdims else []
    kept = [1 if i in axes else extent for i, extent in enumerate(tensor.dims)]
    return reshaped(places, kept) if keepdims else places


def argmax(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return _place_of("argmax", x, axis, keepdims)


def argmin(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return _place_of("argmin", x, axis, keepdims)


def _running(name: str, x: Any, axis: Any, dtype: Any) -> Tensor:
    tensor, axis = along(convert_to_tensor(x, dtype), axis)
    return apply(name, cast(tensor, "int32") if tensor.dtype == "bool" else tensor, axis)


def cumsum(x: Any, axis: Any = None, dtype: Any = None) -> Tensor:
    return _running("cumsum", x, axis, dtype)


def cumprod(x: Any, axis: Any = None, dtype: Any = None) -> Tensor:
    return _running("cumprod", x, axis, dtype)


def sort(x: Any, axis: Any = -1) -> Tensor:
    return apply("sort", *along(x, axis))


def argsort(x: Any, axis: Any = -1) -> Tensor:
    return apply("argsort", *along(x, axis))


def diff(a: Any, n: int = 1, axis: int = -1) -> Tensor:
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    tensor = convert_to_tensor(a)
    for _ in range(n):
        length = tensor.dims[whole_axis(tensor, axis)]
        later, earlier = (
            apply("slice", tensor, axis, 1, length),
            apply("slice", tensor, axis, 0, -1),
        )
        tensor = later != earlier if tensor.dtype == "bool" else later - earlier
    return tensor
