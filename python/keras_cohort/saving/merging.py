"""Turns the recordings of a function at several lengths into one program for all lengths."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from keras_cohort._binding.handles import Handle
from keras_cohort.saving.extents import Extents, formula
from keras_cohort.saving.recording import Body, Call, Value

# Gives a variable's index, or None to have its present value saved as a constant.
Resolver = Callable[[Handle], "int | None"]

_EFFECTS = ("assign", "check", "tape_begin", "tape_end", "cond")
_MOST_NUMBERS = 64
_OPEN, _LARGEST = -(2**63), 2**40


class DependsOnLength(ValueError):
    """The program is another one at each length."""


def _walk(argument: Any) -> Iterator[Any]:
    if isinstance(argument, list):
        for each in argument:
            yield from _walk(each)
    else:
        yield argument


def _has_effect(call: Call) -> bool:
    bodies = [each for each in call.arguments if isinstance(each, Body)]
    return call.name in _EFFECTS or any(any(map(_has_effect, body.calls)) for body in bodies)


def prune(body: Body, needed: set[Value]) -> None:
    """Drops the calls that nothing depends on, and adds to `needed` what the others read."""
    needed.update(each for each in body.outputs if each is not None)
    kept = []
    for call in reversed(body.calls):
        if _has_effect(call) or not needed.isdisjoint(call.results):
            kept.append(call)
            for each in reversed(list(_walk(call.arguments))):
                if isinstance(each, Body):
                    prune(each, needed)
                elif isinstance(each, Value):
                    needed.add(each)
    body.calls = kept[::-1]


def _alike(items: Sequence[Any]) -> Any:
    if any(each != items[0] for each in items):
        raise DependsOnLength("its Python makes other op calls at each length")
    return items[0]


def _columns(lists: Sequence[Sequence[Any]]) -> Iterator[Any]:
    _alike([len(each) for each in lists])
    return zip(*lists, strict=True)


class Merger:
    """Each method takes the same thing from all recordings."""

    def __init__(self, resolve: Resolver) -> None:
        self.count = 0
        self.extents: Extents = {}
        self._numbers: dict[Value, int] = {}
        self._resolve = resolve

    def define(self, values: Sequence[Value]) -> int:
        self._numbers.update(dict.fromkeys(values, self.count))
        for axis, series in enumerate(_columns([each.dims for each in values])):
            if min(series) > 0 and len(set(series)) > 1:
                self.extents.setdefault(series, ["dim", self.count, axis])
        self.count += 1
        return self.count - 1

    def number(self, values: Sequence[Any]) -> Any:
        first = values[0]
        if len({repr(each) for each in values}) > 1:
            found = formula(tuple(values), self.extents)
            if found is None:
                raise DependsOnLength(f"no formula of the lengths gives the numbers {values}")
            return found
        if isinstance(first, float):
            return first if math.isfinite(first) else repr(first)
        return first if first == _OPEN else max(-_LARGEST, min(first, _LARGEST))

    def argument(self, given: Sequence[Any]) -> Any:
        first = given[0]
        if isinstance(first, list):
            return [self.argument(each) for each in _columns(given)]
        if first is None or isinstance(first, (Value, str)):
            return _alike([self._numbers.get(each, each) for each in given])
        return self.number(given)

    def _constant(self, arrays: Sequence[Any]) -> list[Any]:
        first = arrays[0]
        head = [first.dtype.name, self.argument([list(each.shape) for each in arrays])]
        if all(
            each.size and each.tobytes() == each.flat[0].tobytes() * each.size for each in arrays
        ):
            return ["full", *head, self.number([float(each.flat[0]) for each in arrays])]
        if all(each.shape == first.shape and each.tobytes() == first.tobytes() for each in arrays):
            return [
                "tensor_from",
                *head,
                first.astype(first.dtype.newbyteorder("<")).tobytes().hex(),
            ]
        if any(each.shape != first.shape for each in arrays) or first.size > _MOST_NUMBERS:
            raise DependsOnLength("it makes an array outside keras.ops that depends on a length")
        return [
            "numbers",
            *head,
            self.argument([np.ravel(x).astype(float).tolist() for x in arrays]),
        ]

    def _call(self, calls: Sequence[Call]) -> list[Any]:
        name, first = _alike([each.name for each in calls]), calls[0].arguments
        if name == "constant":
            name, *arguments = self._constant([each.arguments[0] for each in calls])
        elif name == "variable":
            _alike([each.arguments[0].id for each in calls])
            arguments = [self._resolve(first[0])]
            if arguments[0] is None:
                name, *arguments = self._constant([first[0].to_array()])
        elif name == "check":  # its message may name a length
            arguments = [*self.argument([each.arguments[:2] for each in calls]), first[2]]
        else:
            arguments = [
                self._body(each, name != "cond")
                if isinstance(each[0], Body)
                else self.argument(each)
                for each in _columns([call.arguments for call in calls])
            ]
        results = [self.define(each) for each in _columns([call.results for call in calls])]
        return [name, results, *arguments]

    def ops(self, bodies: Sequence[Body]) -> list[Any]:
        return [self._call(each) for each in _columns([body.calls for body in bodies])]

    def _body(self, bodies: Sequence[Body], has_scope: bool) -> dict[str, Any]:
        outer = dict(self.extents)
        merged = {
            "inputs": [self.define(each) for each in _columns([body.inputs for body in bodies])],
            "ops": self.ops(bodies),
            "outputs": self.argument([body.outputs for body in bodies]),
        }
        self.extents = outer if has_scope else self.extents
        return merged
