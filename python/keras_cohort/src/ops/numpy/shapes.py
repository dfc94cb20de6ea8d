"""Ops that move, join and repeat elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras.src.backend.common.backend_utils import normalize_shift_and_axis

from keras_cohort._binding.handles import Axes, Shape
from keras_cohort.src.convert import convert_to_tensor, operand, promote
from keras_cohort.src.tensor import (
    DeferredTranspose,
    Extent,
    Tensor,
    apply,
    dim_of,
    dims_of,
    extent_of,
    extents_in,
    is_tracing,
    resolve_axis,
    tracing,
    whole_axis,
)

_WORTH_DEFERRING = 1 << 16  # elements
OPEN = -(2**63)  # COH_OPEN: an omitted start or stop


def resolve_axes(axis: Any, rank: int) -> list[int]:
    """One axis, several, or with None all."""
    if axis is None:
        return list(range(rank))
    given = axis if isinstance(axis, (tuple, list, range)) else np.ravel(np.asarray(axis))
    return [resolve_axis(each, rank) for each in given]


def reshaped(x: Tensor, dims: Sequence[int]) -> Tensor:
    """A reshape to extents in the library's form."""
    return apply("reshape", x, Shape(dims))


def stretched_to(x: Tensor, dims: Sequence[int]) -> Tensor:
    """The same for a broadcast."""
    return apply("broadcast_to", x, Shape(dims))


def shape(x: Any) -> tuple[int | Extent, ...]:
    if not isinstance(x, Tensor) and hasattr(x, "shape"):
        return tuple(x.shape)
    return tuple([extent_of(dim) for dim in convert_to_tensor(x).dims])


def ndim(x: Any) -> int:
    return len(shape(x))


def size(x: Any) -> Tensor:
    return convert_to_tensor(convert_to_tensor(x).size, "int32")


def reshape(x: Any, newshape: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    wanted = extents_in(newshape)
    is_open = [isinstance(each, int) and each == -1 for each in wanted]
    dims = [1 if is_open[i] else dim_of(each) for i, each in enumerate(wanted)]
    total, known = math.prod(tensor.dims), math.prod(dims)
    if any(is_open):
        if sum(is_open) > 1 or known == 0 or total % known:
            raise ValueError(f"reshape: cannot turn shape {tensor.shape} into {tuple(wanted)}")
        dims[is_open.index(True)] = total // known
    elif total != known:
        raise ValueError(f"reshape: cannot turn shape {tensor.shape} into {tuple(wanted)}")
    return reshaped(tensor, dims)


def ravel(x: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    return reshaped(tensor, (math.prod(tensor.dims),))


def expand_dims(x: Any, axis: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    added = len(axis) if isinstance(axis, (tuple, list)) else 1
    dims = list(tensor.dims)
    for place in sorted(resolve_axes(axis, tensor.ndim + added)):
        dims.insert(place, 1)
    return reshaped(tensor, dims)


def squeeze(x: Any, axis: Any = None) -> Tensor:
    tensor = convert_to_tensor(x)
    axes = [whole_axis(tensor, each) for each in resolve_axes(axis, tensor.ndim)]
    if axis is not None and any(tensor.dims[each] != 1 for each in axes):
        raise ValueError(f"Cannot squeeze axis {axis} of shape {tensor.shape}: it is not 1")
    return reshaped(tensor, [n for i, n in enumerate(tensor.dims) if n != 1 or i not in axes])


def transpose(x: Any, axes: Any = None) -> Tensor:
    tensor = convert_to_tensor(x)
    order = resolve_axes(axes, tensor.ndim)
    order = order[::-1] if axes is None else order
    if order != [1, 0]:
        return apply("transpose", tensor, Axes(order))
    if not is_tracing() and not tracing.tapes and math.prod(tensor.dims) > _WORTH_DEFERRING:
        return DeferredTranspose(tensor)
    result = apply("transpose", tensor, Axes(order))
    result.transpose_of = tensor, tracing.tapes
    return result


def swapaxes(x: Any, axis1: int, axis2: int) -> Tensor:
    tensor = convert_to_tensor(x)
    first, second = resolve_axes((axis1, axis2), tensor.ndim)
    order = list(range(tensor.ndim))
    order[first], order[second] = second, first
    return transpose(tensor, order)


def moveaxis(x: Any, source: Any, destination: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    moved = resolve_axes(source, tensor.ndim)
    order = [axis for axis in range(tensor.ndim) if axis not in moved]
    for place, axis in sorted(zip(resolve_axes(destination, tensor.ndim), moved, strict=True)):
        order.insert(place, axis)
    return transpose(tensor, order)


def broadcast_to(x: Any, shape: Any) -> Tensor:
    return apply("broadcast_to", convert_to_tensor(x), Shape(dims_of(shape)))


def broadcast_dims(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape that these broadcast to, all in the library's form."""
    rank = max(map(len, shapes))
    columns = zip(*[(1,) * (rank - len(each)) + tuple(each) for each in shapes], strict=True)
    extents = [set(column) - {1} or {1} for column in columns]
    if any(len(each) > 1 for each in extents):
        raise ValueError(f"shapes {shapes} do not broadcast")
    return tuple(each.pop() for each in extents)


def copy(x: Any) -> Tensor:
    return apply("alias", convert_to_tensor(x))


def concatenate(xs: Sequence[Any], axis: Any = 0) -> Tensor:
    if not len(xs):
        raise ValueError("concatenate: there are no tensors to join")
    parts = [ravel(x) if axis is None else x for x in promote(*xs)]
    place = whole_axis(parts[0], axis or 0) if len(parts) > 1 else axis or 0
    return apply("concatenate", parts, len(parts), place)


def append(x1: Any, x2: Any, axis: Any = None) -> Tensor:
    return concatenate((x1, x2), axis)


def stack(x: Sequence[Any], axis: int = 0) -> Tensor:
    if not len(x):
        raise ValueError("stack: there are no tensors to join")
    return apply("stack", list(promote(*x)), len(x), axis)


def _with_rank(x: Any, rank: int) -> Tensor:
    tensor = convert_to_tensor(x)
    return reshaped(tensor, (1,) * (rank - tensor.ndim) + tensor.dims)


def hstack(xs: Sequence[Any]) -> Tensor:
    parts = [_with_rank(x, 1) for x in xs]
    return concatenate(parts, min(1, parts[0].ndim - 1))


def vstack(xs: Sequence[Any]) -> Tensor:
    return concatenate([_with_rank(x, 2) for x in xs])


def unstack(x: Any, num: int | None = None, axis: int = 0) -> list[Tensor]:
    tensor = convert_to_tensor(x)
    axis = whole_axis(tensor, axis)
    rest = tensor.dims[:axis] + tensor.dims[axis + 1 :]
    return [
        reshaped(apply("slice", tensor, axis, i, i + 1), rest) for i in range(tensor.dims[axis])
    ]


def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    tensor = convert_to_tensor(x)
    length = tensor.dims[whole_axis(tensor, axis)]
    if ndim(indices_or_sections) == 0:
        sections = int(indices_or_sections)
        if sections <= 0 or length % sections:
            raise ValueError(f"split: a length of {length} has no {sections} equal parts")
        cuts = [i * length // sections for i in range(1, sections)]
    else:
        cuts = [int(cut) for cut in indices_or_sections]
    bounds = zip([0, *cuts], [*cuts, length], strict=True)
    return [apply("slice", tensor, axis, start, stop) for start, stop in bounds]


def flip(x: Any, axis: Any = None) -> Tensor:
    tensor = convert_to_tensor(x)
    for each in resolve_axes(axis, tensor.ndim):
        tensor = apply("strided_slice", tensor, whole_axis(tensor, each), OPEN, OPEN, -1)
    return tensor


def roll(x: Any, shift: Any, axis: Any = None) -> Tensor:
    tensor = convert_to_tensor(x)
    if axis is None:
        return reshaped(roll(ravel(tensor), shift, 0), tensor.dims)
    for by, each in zip(*normalize_shift_and_axis(shift, axis), strict=True):
        if length := tensor.dims[whole_axis(tensor, each)]:
            tensor = concatenate(split(tensor, [-int(by) % length], each)[::-1], each)
    return tensor


def _stretched(x: Tensor, axis: int, times: int, is_outer: bool) -> Tensor:
    """Repeats an axis as a whole, or each of its elements."""
    if times == 1:
        return x
    before, length, after = x.dims[:axis], x.dims[axis], x.dims[axis + 1 :]
    if length == 1:
        return apply("broadcast_to", x, Shape((*before, times, *after)))
    if is_outer:
        whole_axis(x, axis)
    narrow, wide = ((1, length), (times, length)) if is_outer else ((length, 1), (length, times))
    spread = reshaped(x, (*before, *narrow, *after))
    spread = apply("broadcast_to", spread, Shape((*before, *wide, *after)))
    return reshaped(spread, (*before, length * times, *after))


def tile(x: Any, repeats: Any) -> Tensor:
    counts = dims_of(repeats)
    tensor = _with_rank(x, len(counts))
    for axis, times in enumerate(counts, tensor.ndim - len(counts)):
        tensor = _stretched(tensor, axis, times, is_outer=True)
    return tensor


def repeat(x: Any, repeats: Any, axis: Any = None) -> Tensor:
    tensor = ravel(x) if axis is None else convert_to_tensor(x)
    axis, counts = resolve_axis(axis or 0, tensor.ndim), dims_of(repeats)
    if len(counts) == 1:
        return _stretched(tensor, axis, counts[0], is_outer=False)
    places = np.repeat(np.arange(tensor.dims[whole_axis(tensor, axis)]), counts)
    return apply("gather", tensor, convert_to_tensor(places), axis)


def _pad_axis(x: Tensor, axis: int, widths: Sequence[int], mode: Any, value: Any) -> Tensor:
    if mode != "constant":
        places = np.pad(np.arange(x.dims[axis]), widths, mode)
        return apply("gather", x, convert_to_tensor(places), axis)
    if value is None or (isinstance(value, (int, float)) and value == 0):
        return apply("pad", x, axis, *widths, 0.0)
    fill = operand(value, x.dtype)
    before, after = (
        apply("broadcast_to", fill, Shape((*x.dims[:axis], width, *x.dims[axis + 1 :])))
        for width in widths
    )
    return concatenate((before, x, after), axis)


def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Tensor:
    if mode != "constant" and constant_values is not None:
        raise ValueError(
            "Argument `constant_values` can only be provided when `mode == 'constant'`. "
            f"Received: mode={mode}"
        )
    if mode not in ("constant", "reflect", "symmetric", "edge", "wrap"):
        raise NotImplementedError(f"cohort has no padding mode {mode!r}")
    tensor = convert_to_tensor(x)
    table = np.broadcast_to(np.asarray(convert_to_tensor(pad_width)), (tensor.ndim, 2)).tolist()
    for axis, widths in enumerate(table):
        if any(widths):
            tensor = _pad_axis(tensor, whole_axis(tensor, axis), widths, mode, constant_values)
    return tensor


def meshgrid(*x: Any, indexing: str = "xy") -> list[Tensor]:
    vectors = [ravel(each) for each in x]
    places = list(range(len(x)))
    if indexing == "xy" and len(x) > 1:
        places[:2] = 1, 0
    dims = [vectors[place].dims[0] for place in places]
    return [
        apply("broadcast_to", reshaped(v, v.dims + (1,) * (len(x) - 1 - place)), Shape(dims))
        for v, place in zip(vectors, places, strict=True)
    ]
