"""Reading images at computed places."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from keras_cohort.src import random
from keras_cohort.src.convert import FLOATS, cast, convert_to_tensor
from keras_cohort.src.ops import linalg
from keras_cohort.src.ops import numpy as knp
from keras_cohort.src.ops.image.pixels import check_choice, gaussian_blur, on_batch
from keras_cohort.src.tensor import Tensor, extent_of

_ORDERS = {"nearest": 0, "bilinear": 1}

# Each takes any index to one from 0 to n - 1.
_FILL_MODES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "constant": lambda i, n: knp.clip(i, 0, n - 1),
    "nearest": lambda i, n: knp.clip(i, 0, n - 1),
    "wrap": lambda i, n: i % n,
    "mirror": lambda i, n: knp.minimum(i % max(2 * n - 2, 1), -i % max(2 * n - 2, 1)),
    "reflect": lambda i, n: knp.minimum(i % (2 * n), (-1 - i) % (2 * n)),
}


def _nearest_whole(x: Tensor) -> Tensor:
    """Halves go away from zero."""
    return knp.sign(x) * knp.floor(abs(x) + 0.5)


def _neighbours(place: Tensor, order: int) -> list[tuple[Tensor, Any]]:
    """Indices along one axis, and their weights."""
    if order == 0:
        return [(cast(_nearest_whole(place), "int32"), 1.0)]
    below = knp.floor(place)
    return [(cast(below, "int32"), 1 - (place - below)), (cast(below, "int32") + 1, place - below)]


def _sampled(x: Tensor, places: Sequence[Tensor], order: int, mode: str, fill: Any) -> Tensor:
    """From x of (batch, ..., channels), and places of (batch, count, 1) for each axis between,
    to (batch, count, channels)."""
    check_choice("fill_mode", mode, _FILL_MODES)
    lengths = x.dims[1:-1]
    flat = knp.reshaped(cast(x, "float32"), (x.dims[0], math.prod(lengths), x.dims[-1]))
    terms = []
    for corner in itertools.product(*[_neighbours(place, order) for place in places]):
        index: Any = 0
        is_inside: Any = True
        for (i, _), length in zip(corner, lengths, strict=True):
            index = index * length + _FILL_MODES[mode](i, length)
            is_inside = is_inside & (i >= 0) & (i < length) if mode == "constant" else True
        values = knp.take_along_axis(flat, index, 1)
        values = (
            knp.where(is_inside, values, cast(fill, "float32")) if mode == "constant" else values
        )
        terms.append(math.prod(weight for _, weight in corner) * values)
    total = functools.reduce(knp.add, terms)
    return cast(total if x.dtype in FLOATS else _nearest_whole(total), x.dtype)


def map_coordinates(
    inputs: Any, coordinates: Any, order: int, fill_mode: str = "constant", fill_value: Any = 0.0
) -> Tensor:
    x, places = convert_to_tensor(inputs), cast(coordinates, "float32")
    if places.dims[:1] != (x.ndim,):
        raise ValueError(
            "First dim of `coordinates` must be the same as the rank of `inputs`. "
            f"Received: inputs.shape={x.shape}, coordinates.shape={places.shape}"
        )
    if places.ndim < 2:
        raise ValueError(f"Invalid coordinates rank: expected at least rank 2, not {places.shape}")
    check_choice("order", order, (0, 1))
    columns = [knp.reshape(each, (1, -1, 1)) for each in places]
    values = _sampled(x[None, ..., None], columns, order, fill_mode, fill_value)
    return knp.reshaped(values, places.dims[1:])


def _warped(
    x: Tensor, source: Callable[[Tensor, Tensor], Sequence[Tensor]], method: str, *fill: Any
) -> Tensor:
    """`source` takes the rows and columns of the result's pixels to those that they come from."""
    check_choice("interpolation", method, _ORDERS)
    pixels = knp.arange(x.dims[1] * x.dims[2])[None, :, None]
    places = source(cast(pixels // x.dims[2], "float32"), cast(pixels % x.dims[2], "float32"))
    return knp.reshaped(_sampled(x, places, _ORDERS[method], *fill), x.dims)


def affine_transform(
    images: Any,
    transform: Any,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: Any = 0,
    data_format: Any = None,
) -> Tensor:
    def source(rows: Tensor, columns: Tensor) -> list[Tensor]:
        given = cast(transform, "float32")
        if given.ndim not in (1, 2):
            raise ValueError(f"Invalid transform rank: expected rank 1 or 2, not {given.shape}")
        if given.dims[-1] != 8:
            raise ValueError(f"Invalid transform shape: expected 8 numbers, not {given.shape}")
        t = knp.split(knp.reshape(given, (-1, 1, 8)), 8, 2)
        depth = t[6] * columns + t[7] * rows + 1
        return [(t[i] * columns + t[i + 1] * rows + t[i + 2]) / depth for i in (3, 0)]

    return on_batch(
        images, data_format, lambda x: _warped(x, source, interpolation, fill_mode, fill_value)
    )


def compute_homography_matrix(start_points: Any, end_points: Any) -> Tensor:
    """The eight numbers of the projection that takes the four end points to the start points."""
    start, end = cast(start_points, "float32"), cast(end_points, "float32")
    whole = knp.concatenate([end, knp.ones_like(end[..., :1])], -1)
    nothing = knp.zeros_like(whole)
    equations = [
        knp.concatenate([whole, nothing, -start[..., :1] * end], -1),
        knp.concatenate([nothing, whole, -start[..., 1:] * end], -1),
    ]
    wanted = knp.concatenate([start[..., :1], start[..., 1:]], -2)
    return linalg.solve(knp.concatenate(equations, -2), wanted)[..., 0]


def perspective_transform(
    images: Any,
    start_points: Any,
    end_points: Any,
    interpolation: str = "bilinear",
    fill_value: Any = 0,
    data_format: Any = None,
) -> Tensor:
    def op(x: Tensor) -> Tensor:
        start, end = convert_to_tensor(start_points), convert_to_tensor(end_points)
        for name, points in (("start_points", start), ("end_points", end)):
            if points.dims[-2:] != (4, 2) or points.ndim > 3:
                raise ValueError(f"Invalid {name} shape: expected (4,2), not {points.shape}")
        if start.dims != end.dims:
            raise ValueError("start_points and end_points must have the same shape.")
        transform = compute_homography_matrix(start, end)
        return affine_transform(
            x, transform, interpolation, "constant", fill_value, "channels_last"
        )

    return on_batch(images, data_format, op)


def elastic_transform(
    images: Any,
    alpha: Any = 20.0,
    sigma: Any = 5.0,
    interpolation: str = "bilinear",
    fill_mode: str = "reflect",
    fill_value: Any = 0.0,
    seed: Any = None,
    data_format: Any = None,
) -> Tensor:
    def op(x: Tensor) -> Tensor:
        taps = int(6 * float(sigma)) | 1
        noise = random.normal((*map(extent_of, x.dims[:3]), 2), 0, sigma, "float32", seed)
        smooth = gaussian_blur(noise, (taps, taps), (sigma, sigma), "channels_last")
        moves = knp.reshaped(smooth * alpha, (x.dims[0], x.dims[1] * x.dims[2], 2))

        def source(rows: Tensor, columns: Tensor) -> list[Tensor]:
            return [rows + moves[..., :1], columns + moves[..., 1:]]

        return _warped(x, source, interpolation, fill_mode, fill_value)

    return on_batch(images, data_format, op)
