"""The types and shapes of a function's results, from a trace that is never run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from keras.src import tree
from keras.src.backend.common import KerasTensor, StatelessScope, SymbolicScope

from keras_cohort._binding.functions import TracedFunction
from keras_cohort._binding.handles import eagerly
from keras_cohort.src.convert import resolve_dtype
from keras_cohort.src.ops.numpy import ones
from keras_cohort.src.tensor import Tensor, is_tracing, keeping_constants, needs_value, tracing

# What stands in for an unknown extent. One that differs between the two traces is unknown too.
# They can be halved several times, as images are.
_STAND_INS = (96, 160)


def rehearse(function: Callable[..., Any], arguments: Any, stand_in: int = _STAND_INS[0]) -> Any:
    """Traces `function(*arguments)`, changing no variable. Its tensors have no values."""
    leaves = tree.flatten(arguments)
    # A tensor of an enclosing trace cannot be used in this one, so it becomes an input too.
    kinds = (KerasTensor, Tensor) if is_tracing() else KerasTensor
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, kinds)]
    specs = [
        (resolve_dtype(leaves[i].dtype), [stand_in if n is None else n for n in leaves[i].shape])
        for i in places
    ]
    results = []

    def body(inputs: list[Tensor]) -> None:
        for place, value in zip(places, inputs, strict=True):
            leaves[place] = value
        with keeping_constants():
            results.append(function(*tree.pack_sequence_as(arguments, leaves)))

    before = tracing.finds_shapes, tracing.splits_batch
    tracing.finds_shapes, tracing.splits_batch = True, False
    try:
        TracedFunction(Tensor, "shapes", len(places)).rehearse(body, specs)
    finally:
        tracing.finds_shapes, tracing.splits_batch = before
    return results[0]


def _with_ones(arguments: Any, stand_in: int) -> Any:
    def filled(x: Any) -> Any:
        if not isinstance(x, (KerasTensor, Tensor)):
            return x
        return ones([stand_in if n is None else n for n in x.shape], x.dtype)

    return tree.map_structure(filled, arguments)


def _spec_of(first: Any, *others: Any) -> Any:
    if not isinstance(first, Tensor):
        return first
    shape = [
        extent if all(other.dims[axis] == extent for other in others) else None
        for axis, extent in enumerate(first.dims)
    ]
    return KerasTensor(shape, first.dtype)


def compute_output_spec(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    has_unknown = any(
        isinstance(leaf, (KerasTensor, Tensor)) and None in leaf.shape
        for leaf in tree.flatten((args, kwargs))
    )
    results = []
    for stand_in in _STAND_INS[: 1 + has_unknown]:
        try:
            with StatelessScope(), SymbolicScope():
                results.append(rehearse(lambda a, k: function(*a, **k), (args, kwargs), stand_in))
        except Exception as error:
            if not needs_value(error):
                raise
            with eagerly(), StatelessScope(), SymbolicScope():
                given, named = _with_ones((args, kwargs), stand_in)
                results.append(function(*given, **named))
    return tree.map_structure(_spec_of, *results)
