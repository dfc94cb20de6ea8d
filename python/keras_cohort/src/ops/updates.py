"""Reading and replacing parts of a tensor at places that may be tensors themselves."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from keras_cohort._binding.handles import Shape
from keras_cohort._binding.library import lib
from keras_cohort.src.convert import cast, convert_to_tensor
from keras_cohort.src.ops.numpy.indexing import flat_index
from keras_cohort.src.ops.numpy.shapes import reshaped, unstack
from keras_cohort.src.tensor import Tensor, apply, apply_summing, dim_of, dims_of, whole_axis


def _rows_and_places(indices: Any, dims: tuple[int, ...]) -> tuple[int, Tensor, tuple[int, ...]]:
    """Sees the leading axes that `indices` addresses as one. Gives its length, the places in it,
    and the other axes."""
    columns = unstack(cast(indices, "int32"), axis=-1)
    if len(columns) > len(dims):
        raise ValueError(f"{len(columns)} indices are too many for shape {dims}")
    leading = dims[: len(columns)]
    return math.prod(leading), flat_index(columns, leading), dims[len(columns) :]


def scatter(indices: Any, values: Any, shape: Any) -> Tensor:
    dims = dims_of(shape)
    rows, places, rest = _rows_and_places(indices, dims)
    updates = apply("broadcast_to", convert_to_tensor(values), Shape(places.dims + rest))
    if updates.dtype == "bool":
        return cast(scatter(indices, cast(updates, "int32"), shape), "bool")
    return reshaped(apply_summing("scatter_add", updates, places, rows), dims)


def scatter_update(inputs: Any, indices: Any, updates: Any, reduction: str | None = None) -> Tensor:
    if reduction not in (None, "add", "mul", "max", "min"):
        raise ValueError(f"Unsupported reduction: {reduction}")
    x = convert_to_tensor(inputs)
    rows, places, rest = _rows_and_places(indices, x.dims)
    values = apply("broadcast_to", cast(updates, x.dtype), Shape(places.dims + rest))
    mode = getattr(lib, f"COH_SCATTER_{(reduction or 'set').upper()}")
    return reshaped(apply("scatter", reshaped(x, (rows, *rest)), places, values, mode), x.dims)


def _starts(start_indices: Any, rank: int) -> list[Any]:
    starts = list(start_indices)
    if len(starts) != rank:
        raise ValueError(f"{len(starts)} start indices are given for {rank} axes")
    return [int(start) if isinstance(start, np.integer) else start for start in starts]


def slice(inputs: Any, start_indices: Any, shape: Any) -> Tensor:
    x = convert_to_tensor(inputs)
    if len(shape) != x.ndim:
        raise ValueError(f"{len(shape)} lengths are given for {x.ndim} axes")
    for axis, (start, extent) in enumerate(zip(_starts(start_indices, x.ndim), shape, strict=True)):
        is_rest = isinstance(extent, int) and extent == -1
        if isinstance(start, int) and start == 0 and (is_rest or dim_of(extent) == x.dims[axis]):
            continue
        available = x.dims[whole_axis(x, axis)]
        length = available - int(start) if is_rest else int(extent)
        if isinstance(start, int) and 0 <= start <= available - length:
            x = apply("slice", x, axis, start, start + length)
        else:
            x = apply("dynamic_slice", x, axis, cast(start, "int32"), length)
    return x


def _update_from(x: Tensor, axis: int, starts: list[Any], updates: Tensor) -> Tensor:
    """Takes out the part of x that the update covers along one axis after the other."""
    if axis == x.ndim:
        return updates
    if updates.dims[axis] == x.dims[axis]:
        return _update_from(x, axis + 1, starts, updates)
    start = cast(starts[axis], "int32")
    part = apply("dynamic_slice", x, whole_axis(x, axis), start, updates.dims[axis])
    part = _update_from(part, axis + 1, starts, updates)
    return apply("dynamic_update_slice", x, axis, start, part)


def slice_update(inputs: Any, start_indices: Any, updates: Any) -> Tensor:
    x = convert_to_tensor(inputs)
    values = cast(updates, x.dtype)
    if values.ndim != x.ndim:
        raise ValueError(f"an update of shape {values.shape} does not fit shape {x.shape}")
    return _update_from(x, 0, _starts(start_indices, x.ndim), values)
