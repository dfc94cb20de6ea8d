"""Tensors, the symbolic extent of the batch, and `apply`, which runs one op of the library.

A program is written for the global batch, and traced for one replica's rows. That is the same for
an op that works row by row, and for one that reduces over the rows and then over the replicas. Any
other use of the batch axis raises NeedsWholeBatch, and the program is traced again without one.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from keras.src import backend
from keras.src.backend.common import KerasTensor
from numpy.typing import NDArray

from keras_cohort._binding.handles import Axes, DType, Handle, call_op, eagerly
from keras_cohort._binding.library import lib


class NeedsWholeBatch(Exception):
    """The program does something that a replica cannot do with its own rows."""


class NeedsValue(ValueError):
    """Python branches on a traced tensor, or counts with one. No gradient is at stake in that, so
    the program may run op by op instead."""


def needs_value(error: BaseException | None) -> bool:
    """Whether a NeedsValue led to the error. Keras wraps what a loss raises in its own."""
    while error is not None and not isinstance(error, NeedsValue):
        error = error.__cause__ or error.__context__
    return error is not None


class Tracing(threading.local):
    """What this thread is tracing for."""

    splits_batch = False  # the replicas have different rows, as a symbolic batch axis
    finds_shapes = False  # the graph will never run
    tapes: tuple[object, ...] = ()  # a token for each that is recording
    made: list[weakref.ref[Tensor]] | None = None  # the results of the trace's ops


tracing = Tracing()


def is_tracing() -> bool:
    return bool(lib.coh_is_tracing())


@contextlib.contextmanager
def keeping_constants() -> Iterator[None]:
    """Lets the constants of a trace outlive it, such as a table that a layer's `build` computes."""
    made: list[weakref.ref[Tensor]] = []
    before, tracing.made = tracing.made, made
    try:
        yield
    finally:
        tracing.made = before
        for x in [each() for each in made]:
            if x is not None and not x.has_batch:
                with contextlib.suppress(ValueError):
                    value = Handle(call_op("constant_value", (x,)))
                    x.id, value.id = value.id, x.id


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Tensor]:
    def method(self: Any, other: Any) -> Any:
        if other is None or isinstance(other, (KerasTensor, str)):
            return NotImplemented
        op = getattr(backend.ops.numpy, name)
        return op(other, self) if reflected else op(self, other)

    return method


class _Arithmetic:
    """Python's operators, as the ops of those names."""

    __slots__ = ()
    __array_priority__ = 100  # so that NumPy leaves `array + tensor` to us

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__: Callable[[Any, Any], Any] = _operator("equal")
    __ne__: Callable[[Any, Any], Any] = _operator("not_equal")
    __hash__ = object.__hash__

    def __neg__(self) -> Tensor:
        return _as_tensor(backend.ops.numpy.negative(self))

    def __abs__(self) -> Tensor:
        return _as_tensor(backend.ops.numpy.absolute(self))


def _as_tensor(result: Tensor) -> Tensor:
    """Tells the type checker what Keras's untyped namespace returns."""
    return result


class Tensor(Handle, _Arithmetic):
    """An array whose values never change. Keras hangs masks on it, so it takes attributes."""

    # Of the sum of a traced scalar and a Python integer, so that x[i : i + 3] has a known length.
    offset: tuple[Tensor, int] | None = None
    # Of a few integers with multiples of the batch among them, so that they still make a shape: a
    # plain tensor in which k times the batch is -1 - k.
    extents: Tensor | None = None
    # Of a transposed matrix: the matrix, and the tapes that saw the op. A product can use that
    # instead, which spares a language model a copy of its embeddings at each step.
    transpose_of: tuple[Tensor, tuple[object, ...]] | None = None

    @property
    def shape(self) -> tuple[int | None, ...]:
        return tuple([None if extent < 0 else extent for extent in self.dims])

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def has_batch(self) -> bool:
        return min(self.dims, default=0) < 0

    @property
    def size(self) -> int | Extent:
        return extent_of(math.prod(self.dims))

    @property
    def T(self) -> Tensor:
        return _as_tensor(backend.ops.numpy.transpose(self))

    def to_array(self) -> NDArray[Any]:
        try:
            return super().to_array()
        except ValueError as error:
            # Only floats have gradients to lose, and only in a trace that will run.
            if not is_tracing() or ("float" in self.dtype and not tracing.finds_shapes):
                raise
            raise NeedsValue(f"Python reads a traced tensor: {error}") from None

    def numpy(self) -> NDArray[Any]:
        return self.to_array()

    def item(self) -> Any:
        return self.to_array().item()

    def tolist(self) -> Any:
        return self.to_array().tolist()

    def astype(self, dtype: Any) -> Tensor:
        return _as_tensor(backend.ops.cast(self, dtype))

    def reshape(self, *shape: Any) -> Tensor:
        return _as_tensor(backend.ops.numpy.reshape(self, shape[0] if len(shape) == 1 else shape))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.to_array(), dtype)

    def for_python(self) -> NDArray[Any]:
        """The values, for a use through which no gradient flows."""
        try:
            return super().to_array()
        except ValueError as error:
            raise NeedsValue(
                f"Python branches on or counts with a traced tensor: {error}"
            ) from None

    def __bool__(self) -> bool:
        return bool(self.for_python())

    def __int__(self) -> int:
        return int(self.for_python().item())

    def __float__(self) -> float:
        if any(extent != 1 for extent in self.dims):
            raise TypeError(f"only one element converts to a float, not shape {self.shape}")
        return float(self.item())

    def __index__(self) -> int:
        if self.dims or "int" not in self.dtype:
            raise TypeError(f"only an integer scalar is an index, not {self.dtype} {self.shape}")
        return int(self)

    def __round__(self, ndigits: int | None = None) -> Tensor:
        return _as_tensor(backend.ops.numpy.round(self, ndigits or 0))

    def __add__(self, other: Any) -> Tensor:
        result = _Arithmetic.__add__(self, other)
        if type(other) is int and not self.dims and is_tracing():
            result.offset = self, other
        return result

    def __pos__(self) -> Tensor:
        return self

    def __invert__(self) -> Tensor:
        return _as_tensor(backend.ops.numpy.bitwise_invert(self))

    def __len__(self) -> int:
        if not self.dims:
            raise TypeError("a scalar has no length")
        return operator.index(extent_of(self.dims[0]))

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        return _as_tensor(backend.ops.numpy.get_item(self, key))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        try:
            values = np.array2string(self.to_array(), separator=", ", prefix="Tensor(")
        except ValueError:
            values = "<traced>"
        return f"Tensor({values}, shape={self.shape}, dtype={self.dtype})"


class DeferredTranspose(Tensor):
    """An eager transpose that no tape sees, which is computed only if something needs it."""

    def __init__(self, matrix: Tensor) -> None:
        self.dims, self.dtype = matrix.dims[::-1], matrix.dtype
        self.transpose_of = matrix, ()
        self._matrix = matrix

    @functools.cached_property
    def _computed(self) -> Tensor:
        with eagerly():
            return apply("transpose", apply("stop_gradient", self._matrix), Axes((1, 0)))

    def __getattr__(self, name: str) -> Any:
        if name != "id":
            raise AttributeError(name)
        return self._computed.id

    def __del__(self, _: Any = None) -> None:
        """It has no handle of its own."""

    def __reduce__(self) -> tuple[Any, ...]:
        return self._computed.__reduce__()


class Extent(_Arithmetic):
    """A multiple of the global batch's rows. It stays one in shapes and in products with whole
    numbers, and becomes an int32 tensor in any other arithmetic."""

    __slots__ = ("multiple",)

    def __init__(self, multiple: int) -> None:
        self.multiple = multiple

    def tensor(self) -> Tensor:
        rows = apply("cast", apply("global_rows"), DType("int32"))
        rows = rows if self.multiple == 1 else rows * self.multiple
        rows.extents = Tensor.from_array(np.array(-1 - self.multiple, np.int32))
        return rows

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, Tensor) and not other.dims and "int" in other.dtype:
            other = int(other) if is_constant(other) else other
        if isinstance(other, (int, np.integer)) and other >= 0:
            return extent_of(-self.multiple * int(other))
        return self.tensor() * other

    __rmul__ = __mul__

    def __floordiv__(self, other: Any) -> Any:
        if isinstance(other, Extent):
            return self.multiple // other.multiple
        if isinstance(other, (int, np.integer)) and other > 0 and self.multiple % other == 0:
            return Extent(self.multiple // int(other))
        return self.tensor() // other

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Extent):
            return self.multiple == other.multiple
        return False if isinstance(other, int) and other < 0 else self.tensor() == other

    def __ne__(self, other: object) -> Any:
        equal = self == other
        return not equal if isinstance(equal, bool) else ~equal

    def __hash__(self) -> int:
        return hash(self.multiple)

    def __index__(self) -> int:
        raise NeedsWholeBatch("the batch size is used as a Python number")

    def __bool__(self) -> bool:
        return bool(self.__index__())

    def __repr__(self) -> str:
        return "batch" if self.multiple == 1 else f"{self.multiple} * batch"


def is_constant(x: Tensor) -> bool:
    """Whether its values can be read now."""
    try:
        x.to_array()
    except ValueError:
        return False
    return True


def extent_of(dim: int) -> int | Extent:
    """An extent as programs see it, from the library's number."""
    return Extent(-dim) if dim < 0 else dim


def dim_of(extent: Any) -> int:
    """The reverse of extent_of."""
    if isinstance(extent, Tensor) and not extent.dims:
        (extent,) = extents_in(extent)
    if isinstance(extent, Extent):
        return -extent.multiple
    dim = operator.index(extent)
    if dim < 0:
        raise ValueError(f"an extent cannot be negative, as {dim} is")
    return dim


def extents_in(shape: Any) -> list[int | Extent]:
    """The items of a shape that is given as one number, a sequence or a tensor."""
    if isinstance(shape, Tensor) and shape.extents is not None:
        return [Extent(-1 - n) if n < -1 else n for n in np.ravel(shape.extents).tolist()]
    if isinstance(shape, (Tensor, np.ndarray)):
        return [operator.index(item) for item in np.ravel(np.asarray(shape))]
    if isinstance(shape, (int, np.integer, Extent)):
        return [shape if isinstance(shape, Extent) else int(shape)]
    return [
        extents_in(item)[0] if isinstance(item, (Tensor, Extent)) else operator.index(item)
        for item in shape
    ]


def dims_of(shape: Any) -> tuple[int, ...]:
    return tuple([dim_of(extent) for extent in extents_in(shape)])


def _moved_extents(name: str, arguments: tuple[Any, ...]) -> Tensor | None:
    """The `extents` of the result of an op that only moves the elements of its first argument."""
    parts = arguments[0] if type(arguments[0]) is list else [arguments[0]]
    if all(x.extents is None for x in parts):
        return None
    if not all(x.extents is not None or is_constant(x) for x in parts):
        return None
    plain = [Tensor.from_array(x.to_array()) if x.extents is None else x.extents for x in parts]
    with eagerly():
        return apply(name, plain if type(arguments[0]) is list else plain[0], *arguments[1:])


def _batch_axes(argument: Any) -> int:
    if isinstance(argument, Tensor):
        return sum(extent < 0 for extent in argument.dims)
    return max(map(_batch_axes, argument), default=0) if type(argument) is list else 0


def _result_of(name: str, arguments: tuple[Any, ...]) -> Tensor:
    result = Tensor(call_op(name, arguments))
    if tracing.made is not None:
        tracing.made.append(weakref.ref(result))
    return result


def apply(name: str, *arguments: Any) -> Tensor:
    """Runs or traces coh_NAME, which must work row by row."""
    result = _result_of(name, arguments)
    if tracing.splits_batch:
        axes = _batch_axes(result)
        if axes > 1 or (axes == 0 and any(map(_batch_axes, arguments))):
            raise NeedsWholeBatch(f"{name} combines rows of the batch")
        if name in ("concatenate", "reshape", "slice", "stack", "strided_slice"):
            result.extents = _moved_extents(name, arguments)
    return result


def apply_on_own_rows(name: str, *arguments: Any) -> Tensor:
    """The same for an op that may reduce over the rows. The caller then joins the replicas'."""
    result = _result_of(name, arguments)
    if _batch_axes(result) > 1:
        raise NeedsWholeBatch(f"{name} pairs rows of the batch")
    return result


def apply_summing(name: str, *arguments: Any) -> Tensor:
    """The same for an op that adds up terms, which may be one for each row."""
    result = apply_on_own_rows(name, *arguments)
    if not result.has_batch and any(map(_batch_axes, arguments)):
        return apply("all_reduce", lib.COH_REDUCE_SUM, result)
    return result


def resolve_axis(axis: Any, rank: int) -> int:
    index = operator.index(axis)
    if not -rank <= index < rank:
        raise ValueError(f"axis {index} is out of bounds for an array with dimension {rank}")
    return index % rank


def whole_axis(x: Tensor, axis: Any) -> int:
    """Resolves an axis along which an op needs all elements at once."""
    index = resolve_axis(axis, x.ndim)
    if x.dims[index] < 0:
        raise NeedsWholeBatch("an op works along the batch axis")
    return index
