"""Writes down the op calls of one trace."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from keras_cohort._binding.handles import Axes, DType, Handle, Options, Shape
from keras_cohort._binding.library import Scope, lib
from keras_cohort._binding.listening import listening
from keras_cohort.src.tensor import Tensor, apply, is_tracing, tracing


@dataclasses.dataclass(eq=False)
class Value:
    dims: tuple[int, ...] = ()


@dataclasses.dataclass
class Call:
    name: str
    results: list[Value]
    arguments: list[Any]


@dataclasses.dataclass
class Body:
    inputs: list[Value] = dataclasses.field(default_factory=list)
    calls: list[Call] = dataclasses.field(default_factory=list)
    outputs: list[Value | None] = dataclasses.field(default_factory=list)


# What these make is written down as a constant or a variable where it is used.
_SOURCES = ("tensor_from", "variable_with", "constant_value")
_WINDOW_PAIRS = ("window", "strides", "dilation", "pad_before", "pad_after")
_ATTENTION_DEFAULTS = {
    **dict.fromkeys(("mask", "query_mask", "bias", "dropout_key")),
    "scale": float("nan"),
    "soft_cap": 0.0,
    "dropout": 0.0,
    **dict.fromkeys(("window", "causal", "average_if_masked"), 0),
}
_FEW_ELEMENTS = 64


def _window_numbers(fields: dict[str, Any]) -> list[int]:
    numbers = [fields.get("padding", lib.COH_VALID)]
    for name in _WINDOW_PAIRS:
        numbers += [*fields.get(name, ()), 0, 0][:2]
    return numbers


@contextlib.contextmanager
def heard_by(listener: Recorder | None) -> Iterator[None]:
    before, listening.listener = listening.listener, listener
    try:
        yield
    finally:
        listening.listener = before


class Recorder:
    """The listener of _binding.listening."""

    def __init__(self) -> None:
        self.body = Body()
        self._known: collections.ChainMap[int, Value] = collections.ChainMap()
        self._tapes: dict[Any, Value] = {}
        self._held: list[Handle] = []  # so that no id is given out twice

    def is_recording(self) -> bool:
        """Initializers run at once, and Keras finds shapes in traces of their own."""
        return is_tracing() and not tracing.finds_shapes

    def define(self, handle: Handle | None) -> Value:
        if handle is None:
            return Value()
        self._held.append(handle)
        self._known[handle.id] = Value(handle.dims)
        return self._known[handle.id]

    def value_of(self, handle: Handle) -> Value:
        if handle.id in self._known:
            return self._known[handle.id]
        if lib.coh_is_variable(handle.id):
            return self._add("variable", [self.define(handle)], [handle])[0]
        array = handle.to_array()
        # Equal numbers share a tensor, though one may be an extent and the other not.
        value = Value(handle.dims) if array.size <= _FEW_ELEMENTS else self.define(handle)
        return self._add("constant", [value], [array])[0]

    def _add(self, name: str, results: list[Value], arguments: list[Any]) -> list[Value]:
        self.body.calls.append(Call(name, results, arguments))
        return results

    def _plain(self, argument: Any) -> Any:
        if argument is None or isinstance(argument, Handle):
            return None if argument is None else self.value_of(argument)
        if isinstance(argument, DType):
            return argument.name
        if isinstance(argument, Shape):
            return [int(each) for each in argument.dims]
        if isinstance(argument, Axes):
            return [[int(each) for each in argument.axes], int(argument.keep_dims)]
        if isinstance(argument, Options):
            return _window_numbers(argument.fields)
        if isinstance(argument, (list, tuple)):
            return [self._plain(each) for each in argument]
        if isinstance(argument, bytes):
            return argument.decode()[:1000]
        return float(argument) if isinstance(argument, float) else int(argument)

    def op(self, name: str, arguments: Sequence[Any], result: int) -> int:
        """Takes and gives a reference to the result. An op that changes nothing may return its
        operand, which must not become one value with it: at other lengths it does change it."""
        if name in _SOURCES or not self.is_recording():
            return result
        given = [each for i, each in enumerate(arguments) if not _is_count(arguments, i)]
        if name == "attention_with":
            given += (_ATTENTION_DEFAULTS | given.pop().fields).values()
        plain = self._plain(given)
        if name == "check":
            del plain[2]
        if not result:
            self._add(name, [], plain)
            return result
        made = Handle(result)
        if result in self._known or any(getattr(each, "id", 0) == result for each in _flat(given)):
            with Scope():
                made = Handle.keep(lib.coh_alias(result))
        values = self._add(name, [self.define(made)], [plain] if name == "range" else plain)
        if name == "read" and made.dtype != "float32":  # the library may hold it in another type
            self._add("cast", [self.define(made)], [values[0], made.dtype])
        return int(lib.coh_tensor_keep(made.id))

    @contextlib.contextmanager
    def _inside(self, body: Body, has_scope: bool) -> Iterator[None]:
        before = self.body, self._known
        self.body, self._known = body, self._known.new_child() if has_scope else self._known
        try:
            with heard_by(self):
                yield
        finally:
            self.body, self._known = before

    def _once(self, function: Callable[[Any], Any], body: Body) -> Callable[[Any], Any]:
        """The library may call a body several times, and only the first is written down."""
        calls: list[None] = []

        def recorded(given: list[Tensor]) -> Any:
            calls.append(None)
            if len(calls) > 1:
                return function(given)
            with heard_by(None):
                given = [apply("alias", each) for each in given]
            with self._inside(body, has_scope=True):
                body.inputs = [self.define(each) for each in given]
                results = function(given)
                listed = [results] if isinstance(results, Handle) else results
                body.outputs = [None if each is None else self.value_of(each) for each in listed]
            return results

        return recorded

    def _finish(self, name: str, results: Sequence[Any], arguments: list[Any]) -> list[Any]:
        with heard_by(None):
            own = [None if each is None else apply("alias", each) for each in results]
        self._add(name, [self.define(each) for each in own], arguments)
        return own

    def branch(self, original: Any, predicate: Handle, *branches: Callable[[], None]) -> None:
        bodies = [Body(), Body()]

        def run(index: int) -> None:
            with self._inside(bodies[index], has_scope=False):
                branches[index]()

        chosen = self.value_of(predicate)
        original(predicate, lambda: run(0), lambda: run(1))
        self._add("cond", [], [chosen, *bodies])

    def loop(self, original: Any, kind: Any, goes_on: Any, body: Any, state: Any) -> list[Any]:
        first, bodies = self._plain(state), [Body(), Body()]
        with heard_by(None):
            last = original(
                kind, self._once(goes_on, bodies[0]), self._once(body, bodies[1]), state
            )
        return self._finish("while", last, [first, *bodies])

    def scan(self, original: Any, kind: Any, step: Any, *given: Any, **where: Any) -> list[Any]:
        settings = [where.get(name, 0) for name in ("axis", "length", "reverse")]
        arguments, body = self._plain([given[0], given[1], *settings]), Body()
        with heard_by(None):
            results = original(kind, self._once(step, body), *given, **where)
        return self._finish("scan", results, [*arguments, body])

    def tape_begin(self, original: Any, tape: Any) -> None:
        original(tape)
        self._tapes[tape] = self._add("tape_begin", [Value()], [])[0]

    def tape_end(self, original: Any, tape: Any) -> None:
        original(tape)
        self._add("tape_end", [], [self._tapes[tape]])

    def vjp(self, original: Any, tape: Any, *lists: Sequence[Handle]) -> list[Any]:
        if any(x.id not in self._known and not lib.coh_is_variable(x.id) for x in lists[2]):
            raise NotImplementedError("a gradient for a constant is not saved: use keras.ops.grad")
        arguments = [self._tapes[tape], *self._plain(lists)]
        with heard_by(None):
            found = original(tape, *lists)
        return self._finish("vjp", found, arguments)

    def custom_gradient(self, original: Any, inputs: Any, outputs: Any, rule: Any) -> list[Any]:
        arguments, body = self._plain([inputs, outputs]), Body()
        with heard_by(None):
            # Nothing reads these, but a rule must not take them for constants.
            self._once(rule, body)([apply("stop_gradient", each) for each in outputs])
            results = original(inputs, outputs, rule)
        return self._finish("custom_gradient", results, [*arguments, body])


def _is_count(arguments: Sequence[Any], index: int) -> bool:
    """In C, a list's length follows it."""
    return index > 0 and type(arguments[index - 1]) is list


def _flat(arguments: Sequence[Any]) -> Iterator[Any]:
    for each in arguments:
        yield from each if type(each) is list else (each,)
