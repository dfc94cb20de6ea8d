"""Traces a function of tensors into a program for any batch size and open length."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from keras.src.backend.common.masking import get_keras_mask, set_keras_mask

from keras_cohort._binding.functions import TracedFunction
from keras_cohort._binding.handles import Handle
from keras_cohort.saving.extents import formula
from keras_cohort.saving.merging import DependsOnLength, Merger, Resolver, prune
from keras_cohort.saving.recording import Body, Recorder, Value, heard_by
from keras_cohort.src.convert import cast, convert_to_tensor
from keras_cohort.src.tensor import Tensor, tracing

BATCH = -1

Json = dict[str, Any]
Function = Callable[[list[Any]], Sequence[Any]]


class Spec(NamedTuple):
    """An extent is a number, BATCH, the name of an open length, or None for an open length that
    may have to equal others."""

    dtype: str
    dims: tuple[Any, ...]
    mask_rank: int | None = None


Specs = Sequence["Spec | None"]


class Untraceable(ValueError):
    """Its cause is what the function raised."""


# The lengths to trace at, with the one that shows where Python caps a length. The others serve
# models that need multiples of a stride, a large image, or a very short sequence.
_LENGTHS = (
    ((11, 14, 7, 19, 10, 13, 22, 9, 27, 18, 37, 6, 15, 46, 21, 53, 26), 2053),
    ((192, 320, 448, 128, 384, 576, 256, 704, 512, 832, 640), 2112),
    ((211, 158, 307, 244, 181, 350, 273, 196, 419, 230, 335), 2053),
    ((3, 2, 5, 4, 7, 6, 8), 2053),
)
_ENOUGH_TRACES, _FEWEST_TRACES, _MOST_UNTIED = 6, 3, 5


@dataclasses.dataclass
class _Recording:
    body: Body  # whose inputs and outputs are the tensors, and then their masks
    dtypes: list[str | None]
    needed: set[Value]
    rows: int


def _record(function: Function, specs: Specs, lengths: dict[Any, int]) -> _Recording:
    def shape(spec: Spec) -> list[int]:
        return [lengths.get(extent, extent) for extent in spec.dims]

    listed = [None if x is None else (x.dtype, shape(x)) for x in specs]
    listed += [(x and x.mask_rank and ("bool", shape(x)[: x.mask_rank])) or None for x in specs]
    recordings = []

    def body(given: list[Tensor]) -> None:
        recorder, each = Recorder(), iter(given)
        inputs = [next(each) if spec else None for spec in listed]
        recorder.body.inputs = [recorder.define(x) for x in inputs]
        for x, mask in zip(inputs, inputs[len(specs) :], strict=False):
            if mask is not None:
                set_keras_mask(x, mask)
        with heard_by(recorder):
            results = function(inputs[: len(specs)])
            masks = [None if x is None else get_keras_mask(x) for x in results]
            outputs = [None if x is None else convert_to_tensor(x) for x in results]
            every = outputs + [None if mask is None else cast(mask, "bool") for mask in masks]
            recorder.body.outputs = [None if x is None else recorder.value_of(x) for x in every]
        dtypes = [None if x is None else x.dtype for x in outputs]
        recordings.append(_Recording(recorder.body, dtypes, set(), lengths.get(BATCH, BATCH)))

    before = tracing.splits_batch
    tracing.splits_batch = BATCH not in lengths and any(x and BATCH in x.dims for x in specs)
    present = [each for each in listed if each]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they would be about stand-ins
            TracedFunction(Tensor, "save", len(present)).rehearse(body, present)
    except Exception as error:
        raise Untraceable(f"{type(error).__name__}: {error}") from error
    finally:
        tracing.splits_batch = before
    prune(recordings[-1].body, recordings[-1].needed)
    return recordings[-1]


def _partitions(count: int) -> Iterator[list[int]]:
    """Each way to put so many things into groups, as the number of each one's group."""
    if count == 0:
        yield []
        return
    for groups in _partitions(count - 1):
        for group in range(max(groups, default=-1) + 2):
            yield [*groups, group]


def _tyings(specs: Specs) -> Iterator[list[Spec | None]]:
    """Names the open lengths. The ways in which fewer of them are equal come first."""
    axes = [axis for x in specs if x for axis, extent in enumerate(x.dims) if extent is None]
    ways = [list(range(len(axes))), axes, [0] * len(axes)]
    if len(axes) <= _MOST_UNTIED:
        ways = sorted(_partitions(len(axes)), key=lambda groups: -len(set(groups)))
    taken = sum(isinstance(extent, str) for x in specs if x for extent in x.dims)
    for groups in ways:
        names = iter([f"length {taken + group}" for group in groups])
        yield [
            x and x._replace(dims=tuple([next(names) if n is None else n for n in x.dims]))
            for x in specs
        ]


def _record_at(
    function: Function, specs: Specs, names: list[Any], sizes: Sequence[int], large: int
) -> list[_Recording]:
    recordings: list[_Recording] = []
    for attempt in range(len(sizes)):
        # Each length takes the sizes in another order, so that none is a formula of the others.
        chosen = [sizes[(attempt * (i + 1) + 2 * i) % len(sizes)] for i in range(len(names))]
        if len(set(chosen)) < min(len(chosen), 3):
            continue
        try:
            recordings.append(_record(function, specs, dict(zip(names, chosen, strict=True))))
        except Untraceable:
            is_last = attempt == len(sizes) - 1
            if (not recordings and attempt > 0) or (is_last and len(recordings) < _FEWEST_TRACES):
                raise
        if len(recordings) == _ENOUGH_TRACES:
            break
    if len(recordings) < _FEWEST_TRACES:
        raise Untraceable("it works at too few lengths")
    if len({len(each.body.calls) for each in recordings}) > 1:
        return recordings  # they cannot be merged, and a long trace could take minutes
    try:
        lengths = {name: large + 64 * i for i, name in enumerate(names)}
        return [*recordings, _record(function, specs, lengths)]
    except Untraceable:  # it has a longest length
        return recordings


def _record_all(function: Function, specs: Specs) -> tuple[Specs, list[_Recording]]:
    errors: list[Untraceable] = []
    has_batch = any(x and BATCH in x.dims for x in specs)
    # As in a step, what a replica cannot do with its own rows is done with the whole batch.
    for batch in ([], [BATCH])[: 1 + has_batch]:
        for sizes, large in _LENGTHS:
            for tied in _tyings(specs):
                open_ = [n for x in tied if x for n in x.dims if isinstance(n, str)]
                names = [*batch, *dict.fromkeys(open_)]
                try:
                    if not names:
                        return tied, [_record(function, tied, {})]
                    return tied, _record_at(function, tied, names, sizes, large)
                except Untraceable as error:
                    errors.append(error)
            if not open_:
                break
    raise errors[-1]


def _input_specs(specs: Specs) -> list[Json | None]:
    places: dict[str, Any] = {}

    def extent(index: int, axis: int, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        found = places.get(given)
        places.setdefault(given, ["dim", index, axis])
        return found

    return [
        None
        if x is None
        else {"dtype": x.dtype, "shape": [extent(i, *each) for each in enumerate(x.dims)]}
        | ({"mask": x.mask_rank} if x.mask_rank else {})
        for i, x in enumerate(specs)
    ]


@dataclasses.dataclass
class Program:
    json: Json
    inputs: Specs  # with all open lengths named
    outputs: list[Spec | None]
    reads: list[bool]  # whether it uses each input
    has_formulas: bool


def trace(function: Function, specs: Specs, resolve: Resolver) -> Program:
    """The function takes and gives a list, in which None stands for an absent tensor."""
    tied, recordings = _record_all(function, specs)
    bodies, first = [each.body for each in recordings], recordings[0]
    merger, count = Merger(resolve), len(first.dtypes)
    for values in zip(*[body.inputs for body in bodies], strict=True):
        merger.define(values)
    of_inputs, rows = dict(merger.extents), tuple(each.rows for each in recordings)
    ops = merger.ops(bodies)
    numbers = merger.argument([body.outputs for body in bodies])

    def extent(series: tuple[int, ...]) -> tuple[Any, Any]:
        """As a stand-in has it, and as a Spec does."""
        if series == rows or len(set(series)) == 1:
            return (BATCH, BATCH) if series == rows else (series[0], series[0])
        place = of_inputs.get(series)
        source = tied[place[1]] if place else None
        found = formula(series, of_inputs) or next(iter(of_inputs.values()))
        return found, source.dims[place[2]] if source and place else None

    results: list[Json | None] = [None] * count
    outputs: list[Spec | None] = [None] * count
    for i, dtype in enumerate(first.dtypes):
        if dtype is not None:
            shapes = [value.dims for body in bodies if (value := body.outputs[i])]
            if len({len(each) for each in shapes}) > 1:
                raise DependsOnLength("an output's rank depends on a length")
            extents = [extent(series) for series in zip(*shapes, strict=True)]
            mask = first.body.outputs[count + i]
            results[i] = {"dtype": dtype, "shape": [each[0] for each in extents]}
            outputs[i] = Spec(dtype, tuple(x[1] for x in extents), len(mask.dims) if mask else None)
    json = {
        "inputs": _input_specs(tied),
        "whole_batch": first.rows != BATCH,
        "values": merger.count,
        "ops": ops,
        "outputs": numbers[:count],
        "masks": numbers[count:],
        "results": results,
    }
    reads = [each in first.needed for each in first.body.inputs[: len(specs)]]
    return Program(json, tied, outputs, reads, "'dim'" in repr(ops))


def in_both_modes(
    function: Callable[[list[Any], bool], Sequence[Any]], specs: Specs, resolve: Resolver
) -> tuple[list[Json], list[Program]]:
    """One program serves both modes if they are the same."""
    testing = trace(lambda given: function(given, False), specs, resolve)
    training = trace(lambda given: function(given, True), testing.inputs, resolve)
    if training.json == testing.json:
        return [testing.json], [testing, training]
    modes = [testing.json | {"training": False}, training.json | {"training": True}]
    return modes, [testing, training]


def as_constant(_: Handle) -> None:
    """The resolver for a part that has no variables."""


def part(**config: Any) -> Json:
    """A traced part, in the form that Keras gives any object."""
    return {"module": "cohort", "class_name": "Traced", "config": {"version": 1, **config}}
