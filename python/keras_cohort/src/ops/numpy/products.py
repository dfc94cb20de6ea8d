"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

from keras_cohort._binding.handles import DType
from keras_cohort.src.convert import FLOATS, cast, promote
from keras_cohort.src.ops.numpy.shapes import ravel, resolve_axes
from keras_cohort.src.tensor import NeedsWholeBatch, Tensor, apply, apply_summing, tracing


def _factors(*values: Any) -> tuple[list[Tensor], str]:
    """The operands as floats, and the type of their product."""
    factors = list(promote(*values))
    dtype = factors[0].dtype
    if dtype in FLOATS:
        return factors, dtype
    # Doubles hold every int32 exactly.
    wide = [apply("cast", factor, DType("float64")) for factor in factors]
    return wide, "int32" if dtype == "int8" else dtype


def matmul(x1: Any, x2: Any) -> Tensor:
    (a, b), dtype = _factors(x1, x2)
    if b.transpose_of is not None and b.transpose_of[1] == tracing.tapes:
        return cast(apply_summing("matmul_transposed", a, b.transpose_of[0], False, True), dtype)
    return cast(apply_summing("matmul", a, b), dtype)


def _batch_labels(term: str, x: Tensor) -> set[str | int]:
    """What an einsum calls x's batch axis: a letter, or its place in the ellipsis."""
    before, _, after = term.partition("...")
    labels: list[str | int] = [*before, *range(len(before) + len(after) - x.ndim, 0), *after]
    return {label for label, extent in zip(labels, x.dims, strict=False) if extent < 0}


def einsum(subscripts: str, *operands: Any, **_: Any) -> Tensor:
    factors, dtype = _factors(*operands)
    equation = subscripts.replace(" ", "")
    terms = equation.partition("->")[0].split(",")
    if len(set().union(*map(_batch_labels, terms, factors))) > 1:
        raise NeedsWholeBatch("einsum pairs rows of the batch")
    return cast(apply_summing("einsum", equation.encode(), factors, len(factors)), dtype)


def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Tensor:
    a, b = promote(x1, x2)
    pairs: Sequence[Any] = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    for i, j in zip(resolve_axes(pairs[0], a.ndim), resolve_axes(pairs[1], b.ndim), strict=True):
        right[j] = left[i]
    kept = [label for label in (*left, *right) if (label in left) != (label in right)]
    return cast(einsum(f"{left},{''.join(right)}->{''.join(kept)}", a, b), a.dtype)


def dot(x1: Any, x2: Any) -> Tensor:
    a, b = promote(x1, x2)
    return tensordot(a, b, (-1, -min(b.ndim, 2))) if a.ndim and b.ndim else a * b


def inner(x1: Any, x2: Any) -> Tensor:
    a, b = promote(x1, x2)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def vdot(x1: Any, x2: Any) -> Tensor:
    return dot(ravel(x1), ravel(x2))


def outer(x1: Any, x2: Any) -> Tensor:
    return ravel(x1)[:, None] * ravel(x2)
