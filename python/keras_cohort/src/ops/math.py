"""keras.ops.math."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_cohort._binding.handles import Axes
from keras_cohort._binding.library import lib
from keras_cohort.src.convert import cast, convert_to_tensor, promote
from keras_cohort.src.gradients import stop_gradient
from keras_cohort.src.ops import numpy as knp
from keras_cohort.src.ops.missing import refusing
from keras_cohort.src.ops.numpy.functions import formula, of_floats
from keras_cohort.src.tensor import Tensor, apply, apply_summing, extent_of, whole_axis

rsqrt = of_floats("rsqrt")
erf = of_floats("erf")


@formula
def logsumexp(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    top = stop_gradient(knp.max(x, axis, keepdims=True))
    shift = knp.where(knp.isfinite(top), top, 0)
    logs = knp.log(knp.sum(knp.exp(x - shift), axis, keepdims))
    return logs + knp.reshaped(shift, logs.dims)


def top_k(x: Any, k: Any, sorted: bool = True, is_stable: bool = True) -> tuple[Tensor, Tensor]:
    values = convert_to_tensor(x)
    length = values.dims[whole_axis(values, -1)]
    if not 0 <= int(k) <= length:
        raise ValueError(f"top_k: there are no {k} largest among {length}")
    # A stable sort of the reversed row, reversed, puts the first of equal values first.
    places = length - 1 - knp.flip(knp.argsort(knp.flip(values, -1)), -1)[..., : int(k)]
    return apply("take_along_axis", values, places, -1), places


def in_top_k(targets: Any, predictions: Any, k: Any) -> Tensor:
    scores = convert_to_tensor(predictions)
    own = knp.take_along_axis(scores, knp.expand_dims(targets, -1), -1)
    return knp.logical_and(knp.sum(scores > own, -1) < k, ~knp.isnan(own[..., 0]))


def _segments(segment_ids: Any, num_segments: Any) -> tuple[Tensor, int]:
    """Ids outside the segments go to one more, which the caller drops."""
    ids = cast(segment_ids, "int32")
    count = int(knp.max(ids)) + 1 if num_segments is None else int(num_segments)
    return knp.where((ids >= 0) & (ids < count), ids, count), count


def segment_sum(data: Any, segment_ids: Any, num_segments: Any = None, sorted: bool = False) -> Any:
    ids, count = _segments(segment_ids, num_segments)
    return apply_summing("scatter_add", convert_to_tensor(data), ids, count + 1)[:count]


def _by_segment(mode: int, reduce: str) -> Callable[..., Tensor]:
    def op(data: Any, segment_ids: Any, num_segments: Any = None, sorted: bool = False) -> Tensor:
        values, (ids, count) = convert_to_tensor(data), _segments(segment_ids, num_segments)
        nothing = knp.zeros((0, count + 1, *map(extent_of, values.dims[ids.ndim :])), values.dtype)
        return apply("scatter", apply(reduce, nothing, Axes((0,))), ids, values, mode)[:count]

    return op


segment_max = _by_segment(lib.COH_SCATTER_MAX, "max")
segment_min = _by_segment(lib.COH_SCATTER_MIN, "min")
segment_prod = _by_segment(lib.COH_SCATTER_MUL, "prod")


def cdist(x: Any, y: Any) -> Tensor:
    a, b = promote(x, y, at_least=float)
    if a.ndim < 2 or b.ndim < 2:
        raise ValueError("`cdist` inputs must have rank >= 2")
    if a.dims[-1] != b.dims[-1]:
        raise ValueError("Last dimension of inputs to `cdist` must match")
    squares = knp.sum((a[..., :, None, :] - b[..., None, :, :]) ** 2, -1)
    # The root has no slope at 0, where a point meets itself.
    return knp.where(squares == 0, 0, knp.sqrt(knp.where(squares == 0, 1, squares)))


def extract_sequences(x: Any, sequence_length: int, sequence_stride: int) -> Tensor:
    signal = convert_to_tensor(x)
    last = signal.dims[whole_axis(signal, -1)] - sequence_length
    places = np.arange(0, last + 1, sequence_stride)[:, None] + np.arange(sequence_length)
    return apply("gather", signal, convert_to_tensor(places), -1)


def logdet(x: Any) -> Tensor:
    return knp.slogdet(x)[1]


@formula
def erfc(x: Tensor) -> Tensor:
    """Far out, 1 - erf(x) has no digits left, and Laplace's continued fraction converges fast."""
    far = fraction = knp.clip(x, 1.5, 30)
    for k in range(32, 0, -1):
        fraction = far + k / 2 / fraction
    return knp.where(x > 1.5, knp.exp(-far * far) / fraction / math.sqrt(math.pi), 1 - erf(x))


@formula
def erfinv(x: Tensor) -> Tensor:
    """Winitzki's approximation, and then Newton's method, whose last step gives the gradient."""
    sign = cast(knp.where(x < 0, -1, 1), x.dtype)
    size = stop_gradient(abs(x))
    logarithm = knp.log1p(-size * size) / 0.147
    middle = 2 / (math.pi * 0.147) + logarithm * 0.147 / 2
    root = knp.sqrt(knp.sqrt(middle * middle - logarithm) - middle)
    for wanted in (size, sign * x):
        excess = knp.where(size < 0.5, erf(root) - wanted, 1 - wanted - erfc(root))
        root = root - excess * knp.exp(root * root) * (math.sqrt(math.pi) / 2)
    return sign * knp.where(size == 1, math.inf, root)


def _log_gamma(x: Tensor) -> Tensor:
    """Stirling's series at x + 6, brought back by the recurrence. x is positive."""
    far = x + 6
    series = (far - 0.5) * knp.log(far) - far + 1 / (12 * far) - 1 / (360 * far**3)
    return series + math.log(2 * math.pi) / 2 - knp.sum(knp.log(x[..., None] + np.arange(6)), -1)


def gammainc(x1: Any, x2: Any) -> Tensor:
    """By the power series up to a + 1, and beyond by the continued fraction of the complement."""
    a, x = promote(x1, x2, at_least=float)
    dtype, a, x = a.dtype, cast(a, "float32"), cast(x, "float32")
    near, far = knp.minimum(x, a + 1), knp.clip(x, a + 1, 1e30)
    terms = knp.cumprod(near[..., None] / (a[..., None] + np.arange(1, 200)), -1)
    fraction = far + 81 - a
    for k in range(40, 0, -1):
        fraction = far + 2 * k - 1 - a - k * (k - a) / fraction
    below, above = (knp.exp(a * knp.log(at) - at - _log_gamma(a)) for at in (near, far))
    result = knp.where(x < a + 1, below * (1 + knp.sum(terms, -1)) / a, 1 - above / fraction)
    return cast(result, dtype)


__getattr__ = refusing("math")
