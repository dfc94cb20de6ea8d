"""Sending the chief's batches to the other processes."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keras_cohort._binding.handles import Handle, call_op
from keras_cohort._binding.library import lib
from keras_cohort.src.convert import convert_to_tensor


def _describe(x: Any, arrays: list[NDArray[Any]]) -> Any:
    """The structure as JSON, which unlike a pickle can run no code on the receiver."""
    if isinstance(x, dict):
        return ["dict", [[key, _describe(each, arrays)] for key, each in x.items()]]
    if isinstance(x, (tuple, list)):
        return ["list" if isinstance(x, list) else "tuple", [_describe(y, arrays) for y in x]]
    if x is None or type(x) in (bool, int, float, str):
        return ["plain", x]
    arrays.append(convert_to_tensor(x).to_array())
    return ["array", [arrays[-1].dtype.name, arrays[-1].shape]]


def _rebuild(description: Any, read: Callable[[int], NDArray[np.uint8]]) -> Any:
    kind, content = description
    if kind == "dict":
        return {key: _rebuild(each, read) for key, each in content}
    if kind in ("list", "tuple"):
        items = [_rebuild(each, read) for each in content]
        return items if kind == "list" else tuple(items)
    if kind == "plain":
        return content
    dtype, shape = np.dtype(content[0]), content[1]
    return read(dtype.itemsize * math.prod(shape)).copy().view(dtype).reshape(shape)


def from_chief(strategy: Any, value: Any) -> Any:
    """The chief's nest of arrays and plain values. All processes must call this."""
    parts = [np.empty(0, np.uint8)]
    if lib.coh_is_chief(strategy):
        arrays: list[NDArray[Any]] = []
        header = json.dumps(_describe(value, arrays)).encode()
        parts = [np.frombuffer(len(header).to_bytes(8) + header, np.uint8)]
        parts += [array.reshape(-1).view(np.uint8) for array in arrays]
    own = Handle.from_array(np.concatenate(parts))
    shared = Handle(call_op("strategy_split_local", (strategy, own)))
    rest = Handle(call_op("strategy_gather", (strategy, shared, 0))).to_array()

    def read(count: int) -> NDArray[np.uint8]:
        nonlocal rest
        taken, rest = rest[:count], rest[count:]
        return taken

    return _rebuild(json.loads(read(int.from_bytes(read(8).tobytes())).tobytes()), read)


def read_on_chief(strategy: Any, open_batches: Callable[[], Iterable[Any]]) -> Iterator[Any]:
    """Gives every process the batches that the chief reads, since theirs may differ."""
    if lib.coh_worker_count(strategy) == 1:
        yield from open_batches()
        return
    batches = iter(open_batches() if lib.coh_is_chief(strategy) else ())
    while (batch := from_chief(strategy, next(batches, None))) is not None:
        yield batch
