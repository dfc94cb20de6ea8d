"""Adaptive pooling, and ops that move patches between places and channels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keras_cohort.src.convert import cast, convert_to_tensor
from keras_cohort.src.ops import numpy as knp
from keras_cohort.src.ops.nn.windows import for_each_axis, with_channels_last
from keras_cohort.src.tensor import Tensor, apply


def _adaptive(pool: Callable[[Tensor, Tensor, int], Tensor]) -> Callable[..., Tensor]:
    """`pool` gets windows of equal length along an axis, and which of their places count."""

    def adaptive_pool(inputs: Any, output_size: Any, data_format: Any = None) -> Tensor:
        def op(x: Tensor) -> Tensor:
            for axis, count in enumerate(for_each_axis(output_size, x), 1):
                edges = np.arange(count + 1)[:, None] * x.dims[axis]
                starts, ends = edges[:-1] // count, -(-edges[1:] // count)
                places = starts + np.arange((ends - starts).max())
                windows = apply("gather", x, convert_to_tensor(np.minimum(places, ends - 1)), axis)
                counts = (places < ends).reshape(places.shape + (1,) * (x.ndim - axis - 1))
                x = pool(windows, convert_to_tensor(counts), axis + 1)
            return x

        return with_channels_last(inputs, data_format, op)

    return adaptive_pool


adaptive_max_pool = _adaptive(lambda windows, _, axis: knp.max(windows, axis))
adaptive_average_pool = _adaptive(
    lambda windows, counts, axis: (
        knp.sum(knp.where(counts, windows, 0), axis) / cast(knp.sum(counts, 1), windows.dtype)
    )
)


def _pair(value: Any) -> tuple[int, ...]:
    return (value, value) if isinstance(value, int) else tuple(value)


def _patch_places(size: Any, kernel: Any, dilation: Any, padding: Any, stride: Any) -> NDArray[Any]:
    """(taps, patches): each tap's pixel in the flat image, or for padding one past the last."""
    along = []
    for length, taps, gap, border, step in zip(
        *map(_pair, (size, kernel, dilation, padding, stride)), strict=True
    ):
        starts = np.arange(-border, length + border - (taps - 1) * gap, step)
        along.append([starts + tap * gap for tap in range(taps)])
    height, width = _pair(size)
    pixels = []
    for rows, columns in itertools.product(*along):
        is_inside = np.outer((rows >= 0) & (rows < height), (columns >= 0) & (columns < width))
        pixels.append(np.where(is_inside, rows[:, None] * width + columns, height * width).ravel())
    return np.stack(pixels)


def unfold(
    input: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    x = convert_to_tensor(input)
    places = _patch_places(x.dims[2:], kernel_size, dilation, padding, stride)
    flat = apply("pad", knp.reshaped(x, (*x.dims[:2], math.prod(x.dims[2:]))), 2, 0, 1, 0.0)
    patches = apply("gather", flat, convert_to_tensor(places), 2)
    return knp.reshaped(patches, (x.dims[0], x.dims[1] * len(places), places.shape[1]))


def fold(
    x: Any, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    patches, size = convert_to_tensor(x), _pair(output_size)
    places = _patch_places(size, kernel_size, dilation, padding, stride)
    leading = patches.dims[0], patches.dims[1] // len(places)
    terms = knp.moveaxis(knp.reshaped(patches, (*leading, places.size)), 2, 0)
    sums = apply("scatter_add", terms, convert_to_tensor(places.ravel()), math.prod(size) + 1)
    return knp.reshaped(knp.moveaxis(sums[:-1], 0, 2), (*leading, *size))


def depth_to_space(x: Any, block_size: int, data_format: str = "channels_last") -> Tensor:
    tensor, k = convert_to_tensor(x), block_size
    if data_format == "channels_last":
        n, h, w, c = tensor.dims
        blocks = knp.swapaxes(knp.reshaped(tensor, (n, h, w, k, k, c // k**2)), 2, 3)
        return knp.reshaped(blocks, (n, h * k, w * k, c // k**2))
    n, c, h, w = tensor.dims
    blocks = knp.moveaxis(knp.reshaped(tensor, (n, c // k**2, k, k, h, w)), (2, 3), (3, 5))
    return knp.reshaped(blocks, (n, c // k**2, h * k, w * k))


def space_to_depth(x: Any, block_size: int, data_format: str = "channels_last") -> Tensor:
    tensor, k = convert_to_tensor(x), block_size
    if data_format == "channels_last":
        n, h, w, c = tensor.dims
        blocks = knp.swapaxes(knp.reshaped(tensor, (n, h // k, k, w // k, k, c)), 2, 3)
        return knp.reshaped(blocks, (n, h // k, w // k, c * k**2))
    n, c, h, w = tensor.dims
    blocks = knp.moveaxis(knp.reshaped(tensor, (n, c, h // k, k, w // k, k)), (3, 5), (2, 3))
    return knp.reshaped(blocks, (n, c * k**2, h // k, w // k))
