"""keras.random. A value depends on the seed and on its place in the global batch alone."""

from __future__ import annotations

from typing import Any

from keras.src.random.seed_generator import SeedGenerator, draw_seed, make_default_seed

from keras_cohort._binding.handles import DType, Shape
from keras_cohort.src.convert import cast, convert_to_tensor, resolve_dtype, to_float
from keras_cohort.src.ops import numpy as knp
from keras_cohort.src.ops.missing import refusing
from keras_cohort.src.tensor import Tensor, apply, dim_of, dims_of, is_constant, whole_axis

__all__ = ["SeedGenerator", "draw_seed", "make_default_seed"]


def seed_dtype() -> str:
    return "int32"


def _key(seed: Any) -> Tensor:
    state = seed if isinstance(seed, Tensor) else convert_to_tensor(draw_seed(seed))
    return apply("random_fold", apply("cast", state[0], DType("int64")), state[1])


def _draw(name: str, dims: tuple[int, ...], seed: Any, *parameters: float) -> Tensor:
    """The library wants a batch axis in front, so one that is elsewhere is moved there and back."""
    axis = next((i for i, dim in enumerate(dims) if dim < 0), 0)
    in_front = dims[axis : axis + 1] + dims[:axis] + dims[axis + 1 :]
    values = apply(f"random_{name}", _key(seed), Shape(in_front), *parameters)
    return knp.moveaxis(values, 0, axis) if axis else values


def _scaled(name: str, shape: Any, mean: Any, stddev: Any, dtype: Any, seed: Any) -> Tensor:
    if isinstance(mean, (int, float)) and isinstance(stddev, (int, float)):
        return cast(_draw(name, dims_of(shape), seed, mean, stddev), dtype)
    return cast(_draw(name, dims_of(shape), seed, 0, 1) * stddev + mean, dtype)


def normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Tensor:
    return _scaled("normal", shape, mean, stddev, dtype, seed)


def truncated_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Tensor:
    return _scaled("truncated_normal", shape, mean, stddev, dtype, seed)


def uniform(
    shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Tensor:
    if isinstance(minval, (int, float)) and isinstance(maxval, (int, float)):
        return cast(_draw("uniform", dims_of(shape), seed, minval, maxval), dtype)
    low, high = cast(minval, "float32"), cast(maxval, "float32")
    return cast(low + _draw("uniform", dims_of(shape), seed, 0, 1) * (high - low), dtype)


def randint(shape: Any, minval: Any, maxval: Any, dtype: Any = "int32", seed: Any = None) -> Tensor:
    if isinstance(minval, int) and isinstance(maxval, int):
        high = min(max(maxval, minval + 1), 2**31 - 1)
        return cast(_draw("integers", dims_of(shape), seed, minval, high), dtype)
    low, span = cast(minval, "int32"), cast(maxval, "int32") - cast(minval, "int32")
    bits = _draw("integers", dims_of(shape), seed, 0, 2**31 - 1)
    return cast(low + bits % knp.maximum(span, 1), dtype)


def categorical(logits: Any, num_samples: Any, dtype: Any = "int32", seed: Any = None) -> Tensor:
    """The Gumbel-max trick."""
    scores = knp.expand_dims(cast(logits, "float32"), -2)
    dims = (*scores.dims[:-2], dim_of(num_samples), scores.dims[-1])
    noise = -knp.log(-knp.log(knp.maximum(_draw("uniform", dims, seed, 0, 1), 2.0**-25)))
    return cast(knp.argmax(scores + noise, -1), resolve_dtype(dtype))


def dropout(inputs: Any, rate: Any, noise_shape: Any = None, seed: Any = None) -> Tensor:
    x = to_float(inputs)
    if isinstance(rate, (int, float)) and rate in (0, 1):
        return knp.zeros_like(x) if rate else x
    dims = x.dims
    if noise_shape is not None:
        own = x.dims[x.ndim - len(noise_shape) :]
        dims = tuple(a if b is None else dim_of(b) for a, b in zip(own, noise_shape, strict=True))
    is_kept = _draw("uniform", dims, seed, 0, 1) >= rate
    return knp.where(is_kept, x * cast(1 / (1 - rate), x.dtype), 0)


def shuffle(x: Any, axis: int = 0, seed: Any = None) -> Tensor:
    tensor = convert_to_tensor(x)
    keys = _draw("integers", (tensor.dims[whole_axis(tensor, axis)],), seed, -(2**31), 2**31 - 1)
    return apply("gather", tensor, knp.argsort(keys), axis)


def _log_gamma_variates(alpha: Tensor, seed: Any) -> Tensor:
    """The logarithms of Marsaglia and Tsang's draws for alpha + 1, scaled down to alpha. Each try
    succeeds in over 95 of 100 cases, so all eight fail in one of 10^10."""
    seeds = _draw("integers", (3, 2), seed, 0, 2**31 - 1)
    tries = (*alpha.dims, 8)
    x, u = _draw("normal", tries, seeds[0], 0, 1), _draw("uniform", tries, seeds[1], 0, 1)
    d = alpha[..., None] + 2 / 3
    v = knp.maximum(1 + x / knp.sqrt(9 * d), 1e-6) ** 3
    first = knp.argmax(knp.log(u) < x * x / 2 + d * (1 - v + knp.log(v)), -1, keepdims=True)
    scaling = knp.log1p(-_draw("uniform", alpha.dims, seeds[2], 0, 1)) / alpha
    return knp.log(knp.take_along_axis(d * v, first, -1))[..., 0] + scaling


def _spread(parameter: Any, shape: Any) -> Tensor:
    return knp.broadcast_to(cast(parameter, "float32"), shape)


def gamma(shape: Any, alpha: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    return cast(knp.exp(_log_gamma_variates(_spread(alpha, shape), seed)), dtype)


def beta(shape: Any, alpha: Any, beta: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    logs = _log_gamma_variates(knp.stack([_spread(alpha, shape), _spread(beta, shape)], -1), seed)
    return cast(apply("sigmoid", logs[..., 0] - logs[..., 1]), dtype)


def binomial(
    shape: Any, counts: Any, probabilities: Any, dtype: Any = None, seed: Any = None
) -> Tensor:
    """Devroye's method: the median of n uniform numbers is a beta variate, and settles half."""
    left, chance = _spread(counts, shape), _spread(probabilities, shape)
    most = knp.max(cast(counts, "float32"), initial=0)
    rounds = int(most).bit_length() if is_constant(most) else 24
    seeds = _draw("integers", (rounds, 2), seed, 0, 2**31 - 1)
    hits = knp.zeros_like(left)
    for own_seed in seeds:
        rank = knp.floor((left + 1) / 2)
        median = beta(shape, knp.maximum(rank, 1), left + 1 - rank, "float32", own_seed)
        is_hit = median < chance
        hits = hits + knp.where(is_hit, rank, 0)
        left = knp.where(is_hit, left - rank, knp.maximum(rank - 1, 0))
        chance = knp.where(
            is_hit, (chance - median) / (1 - median), knp.divide_no_nan(chance, median)
        )
    return cast(hits, dtype)


__getattr__ = refusing("random")
