"""keras.ops.linalg. Elimination is composed from ops, one column at a time, so it has gradients and
can be traced. The other decompositions are NumPy's, and work only where no gradient is at stake."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src import tree
from numpy.typing import NDArray

from keras_cohort.src.convert import cast, convert_to_tensor, promote, to_float, widened
from keras_cohort.src.gradients import GradientTape
from keras_cohort.src.ops import numpy as knp
from keras_cohort.src.ops.missing import refusing
from keras_cohort.src.tensor import Tensor, apply, is_tracing, tracing, whole_axis


def _side(a: Tensor) -> int:
    if a.ndim < 2 or a.dims[-1] != a.dims[-2]:
        raise ValueError(f"Expected a square matrix. Received: shape={a.shape}")
    return a.dims[whole_axis(a, -1)]


def _eliminated(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss-Jordan with partial pivoting. Gives the solution of a @ x = b, and factors of the
    determinant along a last axis."""
    side = _side(a)
    leading = knp.broadcast_dims(a.dims[:-2], b.dims[:-2])
    both = knp.concatenate(
        [knp.stretched_to(each, (*leading, *each.dims[-2:])) for each in (a, b)], -1
    )
    both, rows, factors = widened(both), knp.arange(side)[:, None], []
    for k in range(side):
        best = knp.argmax(knp.where(rows >= k, abs(both[..., k : k + 1]), -1), -2, keepdims=True)
        chosen = knp.take_along_axis(both, best, -2)
        both = knp.where(rows == best, both[..., k : k + 1, :], both)
        pivot = chosen[..., k : k + 1]
        factors.append(knp.where(best == k, pivot, -pivot)[..., 0])
        # A singular matrix has a determinant of 0, and no finite solution.
        is_left = knp.arange(both.dims[-1]) < side
        unit = chosen / knp.where((pivot == 0) & is_left, 1, pivot)
        both = knp.where(rows == k, unit, both - both[..., k : k + 1] * unit)
    return cast(both[..., side:], a.dtype), cast(knp.concatenate(factors, -1), a.dtype)


def solve(a: Any, b: Any) -> Tensor:
    matrix, wanted = promote(a, b, at_least=float)
    if wanted.ndim == matrix.ndim - 1:
        return _eliminated(matrix, wanted[..., None])[0][..., 0]
    return _eliminated(matrix, wanted)[0]


def solve_triangular(a: Any, b: Any, lower: bool = False) -> Tensor:
    return solve(knp.tril(a) if lower else knp.triu(a), b)


def inv(a: Any) -> Tensor:
    matrix = to_float(a)
    return _eliminated(matrix, knp.eye(_side(matrix), dtype=matrix.dtype))[0]


def determinant_factors(a: Any) -> Tensor:
    matrix = to_float(a)
    return _eliminated(matrix, matrix[..., :0])[1]


def det(a: Any) -> Tensor:
    return knp.prod(determinant_factors(a), -1)


def cholesky(a: Any, upper: bool = False) -> Tensor:
    rest = to_float(a)
    rows, columns = knp.arange(_side(rest))[:, None], []
    rest = (rest + knp.swapaxes(rest, -1, -2)) / 2
    for k in range(_side(rest)):
        column = knp.where(rows >= k, rest[..., k : k + 1], 0) / knp.sqrt(
            rest[..., k, k, None, None]
        )
        rest = rest - column * knp.swapaxes(column, -1, -2)
        columns.append(column)
    lower = knp.concatenate(columns, -1)
    if not is_tracing() and knp.any(knp.isnan(lower)):
        raise ValueError("Cholesky decomposition failed: the matrix is not positive definite.")
    return knp.swapaxes(lower, -1, -2) if upper else lower


def cholesky_inverse(a: Any, upper: bool = False) -> Tensor:
    inverse = inv(knp.swapaxes(knp.triu(a), -1, -2) if upper else knp.tril(a))
    return knp.swapaxes(inverse, -1, -2) @ inverse


def matrix_power(a: Any, n: int) -> Tensor:
    matrix = inv(a) if n < 0 else convert_to_tensor(a)
    if n == 0:
        return knp.stretched_to(knp.eye(_side(matrix), dtype=matrix.dtype), matrix.dims)
    if abs(n) == 1:
        return matrix
    squares = matrix_power(matrix @ matrix, abs(n) // 2)
    return squares @ matrix if n % 2 else squares


def _vector_norm(x: Tensor, order: Any, axis: Any) -> Tensor:
    if order in (None, 2):
        return knp.sqrt(knp.sum(x * x, axis, keepdims=True))
    if isinstance(order, str):
        raise ValueError(f"Invalid `ord` argument for vector norm. Received: ord={order}")
    if abs(order) == math.inf:
        return (knp.max if order > 0 else knp.min)(abs(x), axis, keepdims=True)
    if order == 0:
        return knp.sum(cast(x != 0, x.dtype), axis, keepdims=True)
    return knp.power(knp.sum(abs(x) ** order, axis, keepdims=True), 1 / order)


def _matrix_norm(x: Tensor, order: Any, axes: list[int]) -> Tensor:
    if order in (None, "fro"):
        return _vector_norm(x, 2, axes)
    if order not in ("nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(f"Invalid `ord` argument for matrix norm. Received: ord={order}")
    pick: Callable[..., Tensor] = knp.sum if order == "nuc" else knp.max if order > 0 else knp.min
    if order in ("nuc", 2, -2):
        values = svd(knp.moveaxis(x, axes, (-2, -1)), compute_uv=False)
        return knp.expand_dims(pick(values, -1), axes)
    summed, compared = axes if abs(order) == 1 else axes[::-1]
    return pick(knp.sum(abs(x), summed, keepdims=True), compared, keepdims=True)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    values = to_float(x)
    axes = knp.resolve_axes(axis, values.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        result = _vector_norm(values, ord, axes)
    elif len(axes) == 2:
        result = _matrix_norm(values, ord, axes)
    else:
        raise ValueError(f"Invalid axis values: a norm takes one axis or two, not {axes}")
    return result if keepdims else knp.squeeze(result, axes)


def jvp(fun: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool = False) -> Any:
    """The vector-Jacobian product is linear in its vector, and its gradient there is this."""
    points = tree.map_structure(lambda x: apply("alias", to_float(x)), tuple(primals))
    with GradientTape() as inner:
        result = fun(*points)
    outputs = result[0] if has_aux else result
    probes = tree.map_structure(knp.zeros_like, outputs)
    with GradientTape() as outer:
        slopes = tree.flatten(inner.gradient(outputs, points, probes))
    pairs = zip(slopes, tree.flatten(tangents), strict=True)
    used = [(slope, tangent) for slope, tangent in pairs if slope is not None]
    found = outer.gradient([slope for slope, _ in used], probes, [tangent for _, tangent in used])
    changes = tree.map_structure(lambda zero, x: zero if x is None else x, probes, found)
    return (outputs, changes, result[1]) if has_aux else (outputs, changes)


def on_host(name: str, x: Any) -> NDArray[Any]:
    """The values for an op that NumPy computes, which would cut a gradient."""
    if is_tracing() or tracing.tapes:
        raise NotImplementedError(f"cohort has no op {name} in a traced function or under a tape")
    return cast(x, "float32").to_array()


def _by_numpy(name: str, x: Any, *args: Any, **kwargs: Any) -> Any:
    found = getattr(np.linalg, name)(on_host(f"linalg.{name}", x), *args, **kwargs)
    dtype = to_float(x).dtype
    return (
        tuple(cast(each, dtype) for each in found)
        if isinstance(found, tuple)
        else cast(found, dtype)
    )


def qr(x: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete"):
        raise ValueError(f"Expected one of {{'reduced', 'complete'}}. Received: mode={mode}")
    return _by_numpy("qr", x, mode)


def svd(x: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return _by_numpy("svd", x, full_matrices, compute_uv)


def eigh(x: Any) -> Any:
    return _by_numpy("eigh", x)


def pinv(x: Any, rcond: Any = None) -> Any:
    return _by_numpy("pinv", x, rtol=rcond)


def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    return _by_numpy("lstsq", a, on_host("linalg.lstsq", b), rcond)[0]


def matrix_rank(x: Any, tol: Any = None) -> Tensor:
    return cast(np.linalg.matrix_rank(on_host("linalg.matrix_rank", x), tol), "int32")


__getattr__ = refusing("linalg")
