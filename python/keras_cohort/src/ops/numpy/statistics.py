"""Order statistics, searching and counting."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from keras_cohort.src.checks import require
from keras_cohort.src.convert import cast, convert_to_tensor, promote, to_float, widened
from keras_cohort.src.ops.numpy import arithmetic, reductions, shapes
from keras_cohort.src.ops.numpy.creation import arange, count_up, ones_like
from keras_cohort.src.ops.numpy.indexing import take
from keras_cohort.src.ops.numpy.logic import isnan, where
from keras_cohort.src.tensor import Tensor, apply_summing, is_constant


def quantile(
    x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    values = to_float(x)
    axes = shapes.resolve_axes(axis, values.ndim)
    kept = [extent for i, extent in enumerate(values.dims) if i not in axes]
    rows = shapes.moveaxis(widened(values), axes, range(len(kept), values.ndim))
    rows = reductions.sort(shapes.reshaped(rows, (*kept, math.prod(rows.dims[len(kept) :]))))
    shares = cast(q, "float32")
    places = shapes.ravel(shares) * (rows.dims[-1] - 1)
    low, high = (take(rows, f(places), -1) for f in (arithmetic.floor, arithmetic.ceil))
    fraction = places % 1
    methods = {
        "linear": lambda: low * (1 - fraction) + high * fraction,
        "lower": lambda: low,
        "higher": lambda: high,
        "midpoint": lambda: (low + high) / 2,
        "nearest": lambda: take(rows, arithmetic.round(places), -1),
    }
    if method not in methods:
        raise ValueError(f"`method` must be one of {tuple(methods)}. Received: method={method}")
    found = where(isnan(rows[..., -1:]), math.nan, methods[method]())
    found = shapes.moveaxis(found, -1, 0)
    dims = [1 if i in axes else n for i, n in enumerate(values.dims)] if keepdims else kept
    return cast(shapes.reshaped(found, (*shares.dims, *dims)), values.dtype)


def percentile(
    x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    return quantile(x, cast(q, "float32") / 100, axis, method, keepdims)


def median(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return quantile(x, 0.5, axis, "midpoint", keepdims)


def searchsorted(sorted_sequence: Any, values: Any, side: str = "left") -> Tensor:
    """A binary search for all values at once."""
    known, wanted = promote(sorted_sequence, values)
    if known.ndim != 1:
        raise ValueError("`searchsorted` only supports 1-D sorted sequences.")
    length = len(known)
    before = cast(wanted, "bool") * 0
    for bit in reversed(range(length.bit_length())):
        tried = arithmetic.minimum(before + (1 << bit), length)
        last = take(known, tried - 1)
        is_before = (last < wanted) if side == "left" else (last <= wanted)
        before = where(is_before | isnan(wanted), tried, before)
    return before


def digitize(x: Any, bins: Any) -> Tensor:
    edges = convert_to_tensor(bins)
    if len(edges) < 2:
        return searchsorted(edges, x, "right")
    falling = len(edges) - searchsorted(shapes.flip(edges), x, "right")
    return where(edges[0] > edges[-1], falling, searchsorted(edges, x, "right"))


def isin(x1: Any, x2: Any, assume_unique: bool = False, invert: bool = False) -> Tensor:
    found = reductions.any(shapes.expand_dims(x1, -1) == shapes.ravel(x2), -1)
    return ~found if invert else found


def bincount(x: Any, weights: Any = None, minlength: int = 0, sparse: bool = False) -> Tensor:
    """In a trace the values cannot set the length, so `minlength` must cover them."""
    places = convert_to_tensor(x, "int32", sparse=sparse)
    amounts = ones_like(places) if weights is None else convert_to_tensor(weights)
    amounts = cast(amounts, "int32") if amounts.dtype == "bool" else amounts
    length = minlength
    if is_constant(places) or not minlength:
        length = max(length, int(reductions.max(places, initial=-1)) + 1)
    require((places >= 0) & (places < length), places, f"bincount: {{}} is not below {length}")
    if places.ndim == 2:
        is_bin = places[..., None] == arange(length)
        return cast(reductions.sum(where(is_bin, amounts[..., None], 0), 1), amounts.dtype)
    return apply_summing("scatter_add", amounts, places, length)


def unique(
    x: Any,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    """The result's shape depends on the values, so this works on constants only."""
    tensor = convert_to_tensor(x)
    _, first, inverse, counts = np.unique(tensor.for_python(), True, True, True, axis)
    values = take(tensor, first, axis)
    if size is not None:
        place, lack = axis or 0, max(size - len(first), 0)
        widths = [(0, lack * (i == place % values.ndim)) for i in range(values.ndim)]
        values = take(shapes.pad(values, widths, "constant", fill_value), count_up(size), place)
        first, counts = (np.pad(each, (0, lack))[:size] for each in (first, counts))
    wanted = (first, return_index), (inverse, return_inverse), (counts, return_counts)
    extras = [convert_to_tensor(each) for each, is_wanted in wanted if is_wanted]
    return (values, *extras) if extras else values


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    heights = shapes.moveaxis(to_float(y), axis, -1)
    if x is not None:
        places = to_float(x)
        dx = reductions.diff(places if places.ndim == 1 else shapes.moveaxis(places, axis, -1))
    return reductions.sum((heights[..., 1:] + heights[..., :-1]) * dx / 2, -1)
