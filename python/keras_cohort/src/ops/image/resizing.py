"""Resizing, as a product with a matrix of weights along each axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_cohort._binding.handles import eagerly
from keras_cohort.src.convert import cast, convert_to_tensor, to_float
from keras_cohort.src.ops import numpy as knp
from keras_cohort.src.ops.image.pixels import check_choice, on_batch
from keras_cohort.src.tensor import Tensor, apply, whole_axis


def _triangle(distance: Tensor) -> Tensor:
    return knp.maximum(1 - distance, 0)


def _cubic(d: Tensor) -> Tensor:
    """Keys's kernel, with a = -1/2."""
    return knp.select([d < 1, d < 2], [1 + d * d * (1.5 * d - 2.5), -0.5 * (d - 1) * (d - 2) ** 2])


def _lanczos(radius: int) -> Callable[[Tensor], Tensor]:
    return lambda d: knp.where(d < radius, knp.sinc(d) * knp.sinc(d / radius), 0)


_KERNELS = {
    **{prefix + "linear": _triangle for prefix in ("", "bi", "tri")},
    **{prefix + "cubic": _cubic for prefix in ("", "bi", "tri")},
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
}


def _weights(old: int, new: int, scale: Any, shift: Any, method: str, antialias: bool) -> Tensor:
    """(old, new). Pixel i covers the stretch from i to i + 1."""
    centres = (knp.arange(new) + 0.5 - shift) / scale
    width = knp.maximum(1 / scale, 1.0) if antialias else 1
    weights = _KERNELS[method](abs(centres - (knp.arange(old)[:, None] + 0.5)) / width)
    weights = knp.divide_no_nan(weights, knp.sum(weights, 0))
    return knp.where((centres >= 0) & (centres <= old), weights, 0)


def _times(x: Tensor, axis: int, weights: Tensor) -> Tensor:
    return knp.moveaxis(knp.moveaxis(x, axis, -1) @ cast(weights, x.dtype), -1, axis)


def _resized(x: Tensor, axis: int, new: int, method: str, antialias: bool) -> Tensor:
    old = x.dims[whole_axis(x, axis)]
    if method == "nearest":
        sources = convert_to_tensor((2 * np.arange(new) + 1) * old // (2 * new))
        return apply("gather", x, sources, axis)
    if old == new:
        return to_float(x)
    with eagerly():
        weights = _weights(old, new, new / old, 0, method, antialias)
    return _times(to_float(x), axis, weights)


def _to_aspect_ratio(x: Tensor, size: Sequence[int], fill_value: Any) -> Tensor:
    """Crops, or with a fill value pads, the same amount on both sides."""
    fitting = {1: x.dims[2] * size[0] // size[1], 2: x.dims[1] * size[1] // size[0]}
    for axis, length in fitting.items():
        excess = x.dims[axis] - max(length, 1)
        if fill_value is None and excess > 0:
            x = apply("slice", x, axis, excess // 2, excess // 2 + max(length, 1))
        elif fill_value is not None and excess < 0:
            widths = [(-excess // 2,) * 2 if each == axis else (0, 0) for each in range(4)]
            x = knp.pad(x, widths, constant_values=fill_value)
    return x


def resize(
    images: Any,
    size: Any,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: Any = 0.0,
    data_format: Any = None,
) -> Tensor:
    methods = ("bilinear", "nearest", "lanczos3", "lanczos5", "bicubic")
    check_choice("interpolation", interpolation, methods)
    check_choice("fill_mode", fill_mode, ("constant",))
    if crop_to_aspect_ratio and pad_to_aspect_ratio:
        raise ValueError(
            "Only one of `pad_to_aspect_ratio` & `crop_to_aspect_ratio` can be `True`."
        )
    height, width = (int(each) for each in size)

    def op(x: Tensor) -> Tensor:
        if crop_to_aspect_ratio or pad_to_aspect_ratio:
            x = _to_aspect_ratio(x, (height, width), fill_value if pad_to_aspect_ratio else None)
        x = _resized(x, 1, height, interpolation, antialias)
        return _resized(x, 2, width, interpolation, antialias)

    return on_batch(images, data_format, op)


def scale_and_translate(
    images: Any,
    output_shape: Any,
    scale: Any,
    translation: Any,
    spatial_dims: Sequence[int],
    method: str,
    antialias: bool = True,
) -> Tensor:
    check_choice("method", method, _KERNELS)
    x, scales, shifts = to_float(images), cast(scale, "float32"), cast(translation, "float32")
    for i, axis in enumerate(spatial_dims):
        old, new = x.dims[whole_axis(x, axis)], int(output_shape[axis])
        x = _times(x, axis, _weights(old, new, scales[i], shifts[i], method, antialias))
    return x
