"""keras.ops.math."""

from __future__ import annotations

from typing import Any

from keras_cohort.src.convert import cast, convert_to_tensor, promote
from keras_cohort.src.gradients import stop_gradient
from keras_cohort.src.ops import numpy as knp
from keras_cohort.src.ops.missing import refusing
from keras_cohort.src.ops.numpy.functions import formula, of_floats
from keras_cohort.src.tensor import Tensor, apply, apply_summing, whole_axis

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


def segment_sum(data: Any, segment_ids: Any, num_segments: Any = None, sorted: bool = False) -> Any:
    (values,), ids = promote(data), cast(segment_ids, "int32")
    count = int(knp.max(ids)) + 1 if num_segments is None else int(num_segments)
    # Ids outside the segments go to one more, which is dropped.
    ids = knp.where((ids >= 0) & (ids < count), ids, count)
    return apply_summing("scatter_add", values, ids, count + 1)[:count]


__getattr__ = refusing("math")
