"""Tensor handles, and `call_op`, through which every op reaches the library."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np
from numpy.typing import NDArray

from keras_cohort._binding.library import Scope, ffi, lib, options, take_error, text
from keras_cohort._binding.listening import listening

MAX_RANK = len(ffi.new("coh_shape *").dims)

_DTYPE_NAMES: dict[int, str] = {
    code: text(lib.coh_dtype_name(code))
    for code in ffi.typeof("coh_dtype").elements
    if lib.COH_NO_DTYPE < code < lib.COH_STRING
}
_DTYPE_CODES = {name: code for code, name in _DTYPE_NAMES.items()}


def dtype_code(name: str) -> int:
    if name not in _DTYPE_CODES:
        raise NotImplementedError(f"cohort has no tensors of type {name}")
    return _DTYPE_CODES[name]


class Handle:
    """Keeps a tensor of the library alive. A negative extent counts multiples of the batch."""

    __slots__ = ("dims", "dtype", "id")

    def __init__(self, kept: int) -> None:
        self.id = kept
        shape = lib.coh_shape_of(kept)
        self.dims: tuple[int, ...] = tuple(shape.dims[0 : shape.rank])
        self.dtype = _DTYPE_NAMES[lib.coh_dtype_of(kept)]

    def __del__(self, release: Callable[[int], None] = lib.coh_tensor_release) -> None:
        release(self.id)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of the number would release the tensor a second time.
        return type(self).from_array, (self.to_array(),)

    @classmethod
    def keep(cls, borrowed: int) -> Self:
        if not lib.coh_tensor_keep(borrowed):
            raise take_error()
        return cls(borrowed)

    @classmethod
    def from_array(cls, array: NDArray[Any]) -> Self:
        """A copy of the array, in its own type."""
        flat = np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1)
        data = ffi.from_buffer(flat.view(np.uint8))
        return cls(call_op("tensor_from", (DType(array.dtype.name), Shape(array.shape), data)))

    def to_array(self) -> NDArray[Any]:
        """A copy of the elements. In a trace, only a constant has any."""
        with Scope():
            data = lib.coh_data(lib.coh_constant_value(self.id))
            if lib.coh_error_status():
                error = take_error()
                error.add_note("A traced tensor has no values. Use keras.ops, or run_eagerly=True.")
                raise error
            array = np.empty(self.dims, self.dtype)
            ffi.memmove(array.reshape(-1).view(np.uint8), data, array.nbytes)
        return array


# An op's arguments are handles, lists of them, numbers, bytes and the four kinds below. They are
# plain data, so that a call can be written down.


class DType(NamedTuple):
    name: str


class Shape(NamedTuple):
    dims: Sequence[int]


class Axes(NamedTuple):
    axes: Sequence[int]
    keep_dims: bool = False


class Options(NamedTuple):
    kind: str
    fields: dict[str, Any]


def _counted(items: Sequence[int]) -> tuple[int, Sequence[int]]:
    if len(items) > MAX_RANK:
        raise NotImplementedError(f"cohort has no tensors of more than {MAX_RANK} axes")
    return len(items), items


_TO_C: dict[type, Callable[[Any], Any]] = {
    DType: lambda given: dtype_code(given.name),
    Shape: lambda given: _counted(given.dims),
    Axes: lambda given: (*_counted(given.axes), given.keep_dims),
    Options: lambda given: options(
        given.kind, **{k: v.id if isinstance(v, Handle) else v for k, v in given.fields.items()}
    ),
    list: lambda handles: [handle.id for handle in handles],
}


def _to_c(argument: Any) -> Any:
    convert = _TO_C.get(type(argument))
    return convert(argument) if convert else argument


def call_op(name: str, arguments: Sequence[Any]) -> int:
    """Calls coh_NAME. Gives the tensor that it made, which the caller must release, or 0 if the
    call returns a status."""
    function = getattr(lib, "coh_" + name)
    given = [each.id if isinstance(each, Handle) else _to_c(each) for each in arguments]
    mark = lib.coh_scope_begin()
    try:
        result: int = function(*given)
        if lib.coh_error_status():
            raise take_error()
        if result:
            lib.coh_tensor_keep(result)
    finally:
        lib.coh_scope_end(mark)
    if listening.listener is not None:
        result = listening.listener.op(name, arguments, result)
    return result


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Runs ops at once, though a function is being traced."""
    lib.coh_eager_begin()
    try:
        yield
    finally:
        lib.coh_eager_end()


class VariableLock:
    """Held while variables are used. A step runs without the GIL, and another thread must not read
    or replace a value that the step is writing."""

    def __init__(self) -> None:
        self._renew()
        os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


variable_lock = VariableLock()
