"""Statistics and normalization."""

from __future__ import annotations

from typing import Any

from keras_cohort.src.convert import cast, convert_to_tensor, largest, to_float, widened
from keras_cohort.src.ops import numpy as knp
from keras_cohort.src.tensor import Tensor, apply, is_tracing, tracing


def _spread(statistic: Any, x: Tensor, axes: list[int]) -> Tensor:
    """Lines up a value for each place along `axes` with x."""
    first = min(axes, default=x.ndim)
    dims = [x.dims[axis] if axis in axes else 1 for axis in range(first, x.ndim)]
    return knp.reshaped(cast(statistic, x.dtype), dims)


def _centered(x: Tensor, mean: Any, axes: list[int]) -> Tensor:
    """x - mean. If `moments` has computed it, using that saves the backward pass a sum over x."""
    known = vars(mean).get("centered") if isinstance(mean, Tensor) else None
    if known is not None and known[0] == (x.id, axes, tracing.tapes):
        return convert_to_tensor(known[1])
    return x - _spread(mean, x, axes)


def moments(
    x: Any, axes: Any, keepdims: bool = False, synchronized: bool = False
) -> tuple[Tensor, Tensor]:
    """Over the batch axis these are always those of all replicas, as `synchronized` asks."""
    given = to_float(x)
    values, reduced = widened(given), knp.resolve_axes(axes, given.ndim)
    kept = [axis for axis in range(given.ndim) if axis not in reduced]
    mean = knp.mean(values, reduced, keepdims)
    centered = values - (mean if keepdims else _spread(mean, values, kept))
    variance = knp.mean(apply("square", centered), reduced, keepdims)
    if is_tracing():
        vars(mean)["centered"] = (values.id, kept, tracing.tapes), centered, values
    if given.dtype == "float16":
        variance = knp.minimum(variance, largest("float16"))
    return cast(mean, given.dtype), cast(variance, given.dtype)


def batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    axis: int,
    offset: Any = None,
    scale: Any = None,
    epsilon: float = 1e-3,
) -> Tensor:
    values = to_float(x)
    axes = knp.resolve_axes(axis, values.ndim)
    factor = apply("rsqrt", to_float(variance) + epsilon)
    factor = factor if scale is None else factor * convert_to_tensor(scale)
    result = _centered(values, mean, axes) * _spread(factor, values, axes)
    return result if offset is None else result + _spread(offset, values, axes)


def layer_normalization(
    x: Any, gamma: Any = None, beta: Any = None, axis: Any = -1, epsilon: float = 1e-7
) -> Tensor:
    values = to_float(x)
    axes = sorted(knp.resolve_axes(axis, values.ndim))
    centered = values - knp.mean(values, axes, keepdims=True)
    variance = knp.mean(apply("square", centered), axes, keepdims=True)
    result = centered * apply("rsqrt", variance + epsilon)

    def lined_up(weights: Any) -> Tensor:
        given = cast(weights, values.dtype)
        return given if given.ndim in (0, values.ndim) else _spread(given, values, axes)

    result = result if gamma is None else result * lined_up(gamma)
    return result if beta is None else result + lined_up(beta)
