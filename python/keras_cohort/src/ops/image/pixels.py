"""Colour spaces and filters."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from keras.src.backend.common import standardize_data_format

from keras_cohort.src.convert import FLOATS, cast, convert_to_tensor, to_float, widened
from keras_cohort.src.ops import numpy as knp
from keras_cohort.src.ops.nn.windows import depthwise_conv
from keras_cohort.src.tensor import Tensor


def on_batch(images: Any, data_format: Any, op: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies an op on (batch, height, width, channels) to one image or several, in any format."""
    x = convert_to_tensor(images)
    if x.ndim not in (3, 4):
        raise ValueError(
            "Invalid images rank: expected rank 3 (single image) or rank 4 (batch of images). "
            f"Received input with shape: images.shape={x.shape}"
        )
    if x.ndim == 3:
        return on_batch(x[None], data_format, op)[0]
    if standardize_data_format(data_format) == "channels_last":
        return op(x)
    return knp.moveaxis(op(knp.moveaxis(x, 1, 3)), 3, 1)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ValueError(
            f"Invalid value for argument `{name}`. Expected one of {tuple(choices)}. "
            f"Received: {name}={value}"
        )


def rgb_to_grayscale(images: Any, data_format: Any = None) -> Tensor:
    def op(x: Tensor) -> Tensor:
        if x.dims[3] not in (1, 3):
            raise ValueError(
                f"Invalid channel size: expected 3 (RGB) or 1 (Grayscale). Received: {x.dims[3]}"
            )
        shares = [0.2989, 0.587, 0.114] if x.dims[3] == 3 else [1.0]
        return cast(knp.sum(cast(x, "float32") * shares, 3, keepdims=True), x.dtype)

    return on_batch(images, data_format, op)


def _on_channels(images: Any, data_format: Any, op: Callable[..., list[Tensor]]) -> Tensor:
    def on_pixels(x: Tensor) -> Tensor:
        if x.dtype not in FLOATS:
            raise ValueError(f"Invalid images dtype: expected float dtype. Received: {x.dtype}")
        return cast(knp.concatenate(op(*knp.split(widened(x), 3, 3)), 3), x.dtype)

    return on_batch(images, data_format, on_pixels)


def rgb_to_hsv(images: Any, data_format: Any = None) -> Tensor:
    def op(red: Tensor, green: Tensor, blue: Tensor) -> list[Tensor]:
        value = knp.maximum(knp.maximum(red, green), blue)
        chroma = value - knp.minimum(knp.minimum(red, green), blue)
        sixths = knp.select(
            [value == red, value == green],
            [green - blue, blue - red + 2 * chroma],
            red - green + 4 * chroma,
        )
        saturation = knp.where(value > 0, knp.divide_no_nan(chroma, value), 0)
        return [knp.divide_no_nan(sixths, 6 * chroma) % 1, saturation, value]

    return _on_channels(images, data_format, op)


def hsv_to_rgb(images: Any, data_format: Any = None) -> Tensor:
    def op(hue: Tensor, saturation: Tensor, value: Tensor) -> list[Tensor]:
        places = [(hue * 6 + shift) % 6 for shift in (5, 3, 1)]
        return [value * (1 - saturation * knp.clip(knp.minimum(k, 4 - k), 0, 1)) for k in places]

    return _on_channels(images, data_format, op)


def _filtered(x: Tensor, kernel: Tensor) -> Tensor:
    """Each channel with each filter of (height, width, filters), over a border of zeros."""
    kernel = knp.repeat(kernel[:, :, None], x.dims[3], axis=2)
    return depthwise_conv(x, kernel, padding="same", data_format="channels_last")


def gaussian_blur(
    images: Any, kernel_size: Any = (3, 3), sigma: Any = (1.0, 1.0), data_format: Any = None
) -> Tensor:
    def bell(axis: int) -> Tensor:
        taps = int(kernel_size[axis])
        distances = (knp.arange(taps) - (taps - 1) / 2) / cast(sigma, "float32")[axis]
        heights = knp.exp(-(distances**2) / 2)
        return heights / knp.sum(heights)

    def op(x: Tensor) -> Tensor:
        down = _filtered(to_float(x), bell(0)[:, None, None])
        return cast(_filtered(down, bell(1)[None, :, None]), x.dtype)

    return on_batch(images, data_format, op)


def sobel_edges(images: Any, data_format: Any = None) -> Tensor:
    downwards = np.outer([-1, 0, 1], [1, 2, 1])
    kernel = convert_to_tensor(np.stack([downwards, downwards.T], -1), "float32")
    return on_batch(images, data_format, lambda x: knp.reshaped(_filtered(x, kernel), (*x.dims, 2)))
