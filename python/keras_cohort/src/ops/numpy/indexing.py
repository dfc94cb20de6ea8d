"""Picking elements by index. A negative index counts from the end; one past either end is an
error."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_cohort._binding.handles import Shape
from keras_cohort.src.checks import require
from keras_cohort.src.convert import cast, convert_to_tensor
from keras_cohort.src.ops.numpy.creation import eye, zeros_like
from keras_cohort.src.ops.numpy.logic import where
from keras_cohort.src.ops.numpy.reductions import along
from keras_cohort.src.ops.numpy.shapes import (
    OPEN,
    broadcast_dims,
    moveaxis,
    pad,
    ravel,
    reshaped,
    transpose,
)
from keras_cohort.src.tensor import (
    Extent,
    NeedsWholeBatch,
    Tensor,
    apply,
    dim_of,
    is_constant,
    whole_axis,
)


def checked_index(indices: Any, length: int) -> Tensor:
    """The indices as int32 from 0 on."""
    if length < 0:
        raise NeedsWholeBatch("rows of the batch are picked by index")
    places = cast(indices, "int32")
    is_inside = (places >= -length) & (places < length)
    require(is_inside, places, f"index {{}} is out of bounds for an axis of length {length}")
    return where(places < 0, places + length, places)


def flat_index(indices: Sequence[Any], dims: Sequence[int]) -> Tensor:
    """Places in a tensor of these extents, as places in its flattened form."""
    flat = checked_index(indices[0], dims[0])
    for each, length in zip(indices[1:], dims[1:], strict=True):
        flat = flat * length + checked_index(each, length)
    return flat


def take(x: Any, indices: Any, axis: Any = None) -> Tensor:
    tensor, axis = along(x, axis)
    return apply("gather", tensor, checked_index(indices, tensor.dims[axis]), axis)


def take_along_axis(x: Any, indices: Any, axis: Any = None) -> Tensor:
    tensor, place = along(x, axis)
    picks = checked_index(ravel(indices) if axis is None else indices, tensor.dims[place])
    if picks.ndim != tensor.ndim:
        raise ValueError(f"take_along_axis: shapes {tensor.shape} and {picks.shape} differ in rank")
    others = broadcast_dims(*[(*t.dims[:place], 1, *t.dims[place + 1 :]) for t in (tensor, picks)])
    tensor, picks = (
        apply("broadcast_to", t, Shape((*others[:place], t.dims[place], *others[place + 1 :])))
        for t in (tensor, picks)
    )
    return apply("take_along_axis", tensor, picks, place)


def nonzero(x: Any) -> tuple[Tensor, ...]:
    # The result's shape depends on the values, so this works on constants only.
    return tuple(convert_to_tensor(each) for each in np.nonzero(convert_to_tensor(x).for_python()))


def _slice(x: Tensor, axis: int, part: slice) -> Tensor:
    offset = getattr(part.stop, "offset", None)
    if offset and offset[0] is part.start and part.step is None and not is_constant(part.start):
        last = x.dims[whole_axis(x, axis)] - offset[1]
        is_inside = (part.start >= 0) & (part.start <= last)
        require(is_inside, part.start, f"a traced slice must start from 0 to {last}, not at {{}}")
        return apply("dynamic_slice", x, axis, part.start, offset[1])
    is_to_end = part.stop is None or (
        isinstance(part.stop, Extent) and dim_of(part.stop) == x.dims[axis]
    )
    start = OPEN if part.start is None else operator.index(part.start)
    step = 1 if part.step is None else operator.index(part.step)
    if is_to_end and start in (OPEN, 0) and step == 1:
        return x
    stop = OPEN if part.stop is None else operator.index(part.stop)
    return apply("strided_slice", x, whole_axis(x, axis), start, stop, step)


def _spell_out(key: Any, rank: int) -> list[Any]:
    """Leaves None, and for each axis a slice, a Python integer or a tensor of integers."""
    items: list[Any] = []
    for item in key if isinstance(key, tuple) else (key,):
        if item is None or item is Ellipsis or isinstance(item, slice):
            items.append(item)
        elif isinstance(item, (int, np.integer)):
            items.append(int(item))
        else:
            tensor = convert_to_tensor(item)
            if "float" in tensor.dtype and tensor.size:
                raise IndexError(f"an index is an integer or a boolean, not {tensor.dtype}")
            items += nonzero(tensor) if tensor.dtype == "bool" else [tensor]
    left = rank - sum(item is not None and item is not Ellipsis for item in items)
    gaps = [i for i, item in enumerate(items) if item is Ellipsis] or [len(items)]
    if left < 0 or len(gaps) > 1:
        raise IndexError(f"too many indices for a tensor of {rank} axes")
    return items[: gaps[0]] + [slice(None)] * left + items[gaps[0] + 1 :]


def _pick(x: Tensor, picks: dict[int, Any]) -> Tensor:
    """NumPy's advanced indexing, with indices for some axes."""
    axes = list(picks)
    lengths = [x.dims[axis] for axis in axes]
    places, others = flat_index(list(picks.values()), lengths), set(range(x.ndim)) - set(axes)
    if axes[-1] - axes[0] >= len(axes):  # apart, so the picks come first
        x, axes = transpose(x, axes + sorted(others)), list(range(len(axes)))
    merged = reshaped(x, (*x.dims[: axes[0]], math.prod(lengths), *x.dims[axes[-1] + 1 :]))
    return apply("gather", merged, places, axes[0])


def get_item(x: Tensor, key: Any) -> Tensor:
    items = _spell_out(key, x.ndim)
    is_advanced = any(isinstance(item, Tensor) for item in items)
    dims: list[int] = []
    picks: dict[int, Any] = {}
    axis = 0
    for item in items:
        if item is None:
            dims.append(1)
            continue
        if isinstance(item, slice):
            x = _slice(x, axis, item)
            dims.append(x.dims[axis])
        elif is_advanced:
            picks[len(dims)] = item
            dims.append(x.dims[axis])
        else:
            length = x.dims[whole_axis(x, axis)]
            if not -length <= item < length:
                raise IndexError(f"index {item} is out of bounds for an axis of length {length}")
            x = apply("slice", x, axis, item % length, item % length + 1)
        axis += 1
    return _pick(reshaped(x, dims), picks) if picks else reshaped(x, dims)


def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    matrices = moveaxis(x, (axis1, axis2), (-2, -1))
    rows, columns = (matrices.dims[whole_axis(matrices, axis)] for axis in (-2, -1))
    count = max(0, min(rows + min(offset, 0), columns - max(offset, 0)))
    first = offset if offset >= 0 else -offset * columns
    flat = reshaped(matrices, (*matrices.dims[:-2], rows * columns))
    return flat[..., first : first + count * (columns + 1) : columns + 1]


def diag(x: Any, k: int = 0) -> Tensor:
    tensor = convert_to_tensor(x)
    if tensor.ndim == 2:
        return diagonal(tensor, k)
    if tensor.ndim != 1:
        raise ValueError(f"`x` must be 1d or 2d. Received: x.shape={tensor.shape}")
    columns = pad(tensor, [(max(k, 0), max(-k, 0))])
    return where(eye(len(columns), k=k, dtype="bool"), columns, zeros_like(columns))
