"""From what programs pass to tensors, and Keras's rules for mixing types."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from keras.src.backend import config
from keras.src.backend.common import KerasVariable, dtypes
from numpy.typing import NDArray

from keras_cohort._binding.handles import DType, dtype_code
from keras_cohort.src.tensor import Extent, Tensor, apply

FLOATS = frozenset(dtypes.FLOAT_TYPES)
HALF_FLOATS = frozenset(("float16", "bfloat16"))

_NARROWED = {"int64": "int32", "uint64": "uint32", "float64": "float32"}


def resolve_dtype(dtype: Any) -> str:
    """The type that is computed in, if this one is asked for. Keras turns 64 bits off."""
    name: str = dtypes.standardize_dtype(dtype)
    return _NARROWED.get(name, name)


def _holds_tensors(items: Sequence[Any]) -> bool:
    return any(
        isinstance(item, (Tensor, Extent, KerasVariable))
        or (isinstance(item, (list, tuple)) and _holds_tensors(item))
        for item in items
    )


def _refuse_sparse(x: Any) -> None:
    kind = type(x)
    if kind.__module__.startswith("scipy.sparse") or kind.__name__ in ("SparseTensor", "BCOO"):
        raise NotImplementedError("cohort has no sparse tensors")
    if kind.__name__ == "RaggedTensor":
        raise NotImplementedError("cohort has no ragged tensors")


def _from_host(x: Any, dtype: str | None) -> Tensor:
    _refuse_sparse(x)
    array = np.asarray(x.detach().cpu() if hasattr(x, "detach") else x)
    if array.dtype.kind in "SU" or dtype == "string":
        raise NotImplementedError("cohort has no tensors of type string")
    if array.dtype.kind == "c":
        raise NotImplementedError(f"cohort has no tensors of type {array.dtype.name}")
    if array.dtype.kind == "O":
        if x is None or not all(isinstance(item, (int, float, np.number)) for item in array.flat):
            raise ValueError(f"cannot make a tensor of {x!r:.200}")
        array = array.astype(np.float64)
    if dtype is None:
        is_python_float = array.dtype == np.float64 and not hasattr(x, "dtype")
        dtype = resolve_dtype(config.floatx() if is_python_float else array.dtype.name)
    dtype_code(dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        return Tensor.from_array(array.astype(dtype, copy=False))


def convert_to_tensor(
    x: Any, dtype: Any = None, sparse: bool | None = None, ragged: bool | None = None
) -> Tensor:
    if sparse or ragged:
        raise NotImplementedError(f"cohort has no {'sparse' if sparse else 'ragged'} tensors")
    if dtype is not None:
        dtype = resolve_dtype(dtype)
    if isinstance(x, Tensor):
        made = x
    elif isinstance(x, KerasVariable):
        made = x.value
    elif isinstance(x, Extent):
        made = x.tensor()
    elif isinstance(x, (list, tuple)) and _holds_tensors(x):
        parts = [convert_to_tensor(item, dtype) for item in x] if dtype else list(promote(*x))
        made = apply("stack", parts, len(parts), 0)
    else:
        return _from_host(x, dtype)
    return made if dtype is None or made.dtype == dtype else apply("cast", made, DType(dtype))


def convert_to_numpy(x: Any) -> NDArray[Any]:
    if isinstance(x, KerasVariable):
        x = x.value
    return x.to_array() if isinstance(x, Tensor) else np.asarray(x)


def is_tensor(x: Any) -> bool:
    return isinstance(x, Tensor)


def cast(x: Any, dtype: Any) -> Tensor:
    return convert_to_tensor(x, resolve_dtype(dtype))


@functools.lru_cache(maxsize=1024)
def _scalar(value: float, dtype: str, _: str) -> Tensor:
    return _from_host(value, dtype)


def operand(x: Any, dtype: str) -> Tensor:
    """`x` in that type, for use as an op's input only: Python's numbers share their tensors."""
    # The text tells 0.0 from -0.0, which are equal.
    return _scalar(x, dtype, repr(x)) if type(x) in (int, float) else convert_to_tensor(x, dtype)


@functools.lru_cache(maxsize=1024)
def _result_type(kinds: tuple[Any, ...], _: str) -> str:
    return resolve_dtype(dtypes.result_type(*kinds))


def promote(*values: Any, at_least: Any = None) -> Sequence[Tensor]:
    """Gives the values their common type. Python's numbers adapt to the tensors among them.
    `at_least` is one more type to take part, such as `float`."""
    given = [x if type(x) in (Tensor, int, float) else convert_to_tensor(x) for x in values]
    kinds: list[Any] = [x.dtype if isinstance(x, Tensor) else type(x) for x in given]
    dtype = _result_type((*kinds, at_least) if at_least else tuple(kinds), config.floatx())
    return [x if kind == dtype else operand(x, dtype) for x, kind in zip(given, kinds, strict=True)]


def to_float(x: Any) -> Tensor:
    """Floats stay as they are, and anything else becomes Keras's floatx."""
    tensor = convert_to_tensor(x)
    return tensor if tensor.dtype in FLOATS else cast(tensor, config.floatx())


def widened(x: Tensor) -> Tensor:
    """Half-precision floats as float32, for formulas that would lose too much in them."""
    return cast(x, "float32") if x.dtype in HALF_FLOATS else x


def largest(dtype: str) -> float:
    """The largest finite value of a float type."""
    return float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
