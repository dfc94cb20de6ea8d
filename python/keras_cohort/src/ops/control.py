"""Branches and loops."""

from __future__ import annotations

import builtins
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from keras.src import tree
from keras.src.backend.common.stateless_scope import in_stateless_scope

from keras_cohort._binding import control
from keras_cohort._binding.listening import listening
from keras_cohort.src.convert import cast, convert_to_tensor
from keras_cohort.src.ops import numpy as knp
from keras_cohort.src.tensor import (
    Tensor,
    is_constant,
    is_tracing,
    resolve_axis,
    tracing,
    whole_axis,
)
from keras_cohort.src.variables import Variable, watching_assignments

# How far a loop without a bound is unrolled under a tape, while its condition is a constant.
_MOST_UNROLLED = 1000


def _known(x: Any) -> Any:
    """The value of a scalar, or None if only a run will tell."""
    tensor = convert_to_tensor(x)
    return tensor.item() if is_constant(tensor) else None


def _tensors(structure: Any) -> Any:
    return tree.map_structure(lambda x: None if x is None else convert_to_tensor(x), structure)


def _leaves(structure: Any) -> list[Tensor]:
    return [convert_to_tensor(x) for x in tree.flatten(structure) if x is not None]


def _packed(model: Any, tensors: Iterator[Tensor]) -> Any:
    """The reverse of _leaves."""
    leaves = [None if x is None else next(tensors) for x in tree.flatten(model)]
    return tree.pack_sequence_as(model, leaves)


def _next_state(name: str, before: list[Tensor], after: Any) -> list[Tensor]:
    leaves = _leaves(after)
    if len(leaves) != len(before):
        raise ValueError(f"{name}: the body takes {len(before)} tensors, but gives {len(leaves)}")
    return [cast(new, old.dtype) for old, new in zip(before, leaves, strict=True)]


@contextlib.contextmanager
def _taking_back(originals: dict[int, Any]) -> Iterator[dict[int, Tensor]]:
    """Undoes the block's assignments. Notes the variables' old values, and gives the new ones."""

    def note(variable: Variable) -> None:
        originals.setdefault(id(variable), (variable, variable.stored_value()))

    assigned: dict[int, Tensor] = {}
    with watching_assignments(note):
        yield assigned
    for key, (variable, before) in originals.items():
        assigned[key] = variable.stored_value()
        variable.assign(before)


def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    if (known := _known(pred)) is not None:
        return true_fn() if known else false_fn()
    chosen = knp.reshape(cast(pred, "bool"), ())
    originals: dict[int, Any] = {}
    results, assigned = [], []

    def run(branch: Callable[[], Any]) -> None:
        # The library does not see what a stateless scope holds.
        with contextlib.ExitStack() as stack:
            if in_stateless_scope():
                assigned.append(stack.enter_context(_taking_back(originals)))
            results.append(_tensors(branch()))

    control.branch(chosen, lambda: run(true_fn), lambda: run(false_fn))
    for key, (variable, before) in originals.items():
        variable.assign(knp.where(chosen, assigned[0].get(key, before), assigned[1][key]))

    def pick(a: Tensor | None, b: Tensor | None) -> Tensor | None:
        if a is None and b is None:
            return None
        if a is None or b is None or a.dims != b.dims:
            raise ValueError(f"cond: one branch gives {a}, and the other {b}")
        return knp.where(chosen, a, b)

    return tree.map_structure(pick, *results)


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    if len(branches) == 1:
        return branches[0](*operands)
    index = cast(index, "int32")
    return cond(
        index <= 0,
        lambda: branches[0](*operands),
        lambda: switch(index - 1, branches[1:], *operands),
    )


def _traced_loop(goes_on: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    def ask(given: list[Tensor]) -> Tensor:
        return cast(goes_on(_packed(state, iter(given))), "bool")

    def trip(given: list[Tensor]) -> list[Tensor]:
        return _next_state("while_loop", given, body(_packed(state, iter(given))))

    return _packed(state, iter(control.loop(Tensor, ask, trip, _leaves(state))))


def _repeat(
    goes_on: Callable[[Any], Any], body: Callable[[Any], Any], state: Any, most: Any
) -> Any:
    """The library's loop has no gradient, so under a tape a loop of bounded length is unrolled."""
    done = 0
    if not is_tracing():
        while (most is None or done < int(most)) and goes_on(state):
            state, done = body(state), done + 1
        return state
    if tracing.finds_shapes:
        return _tensors(body(state))
    bound = None if most is None else _known(most)
    if tracing.tapes:
        while done < (_MOST_UNROLLED if bound is None else bound):
            is_due = (
                goes_on(state) if most is None else knp.logical_and(goes_on(state), done < most)
            )
            known = _known(is_due)
            if known is None and bound is None:
                break
            if known is not None and not known:
                return state
            state = cond(is_due, functools.partial(body, state), functools.partial(_tensors, state))
            done += 1
        if done == bound:
            return state
    elif bound is not None and listening.listener is not None:
        # A saved layer may be trained later, and a scan has a gradient.
        def trip(now: Any, _: None) -> tuple[Any, None]:
            return cond(goes_on(now), lambda: body(now), lambda: now), None

        return loop_along(trip, state, None, max(bound, 0), 0, False)[0]
    if most is None:
        return _traced_loop(goes_on, body, state)
    return _traced_loop(
        lambda pair: knp.logical_and(pair[0] < most, goes_on(pair[1])),
        lambda pair: (pair[0] + 1, body(pair[1])),
        (done, state),
    )[1]


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    maximum_iterations: Any = None,
) -> Any:
    is_sequence = isinstance(loop_vars, (tuple, list))

    def trip(state: tuple[Any, ...]) -> tuple[Any, ...]:
        result = body(*state)
        return tuple(result) if is_sequence and isinstance(result, (tuple, list)) else (result,)

    first = _tensors(tuple(loop_vars) if is_sequence else (loop_vars,))
    last = _repeat(lambda state: cond(*state), trip, first, maximum_iterations)
    return last if is_sequence else last[0]


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Any) -> Any:
    return _repeat(
        lambda _: True,
        lambda pair: (pair[0] + 1, body_fun(*pair)),
        _tensors((lower, init_val)),
        knp.maximum(knp.subtract(upper, lower), 0),
    )[1]


def loop_along(
    step: Callable[[Any, Any], tuple[Any, Any]],
    state: Any,
    sequences: Any,
    length: int,
    axis: int,
    reverse: bool,
) -> tuple[Any, Any]:
    """Gives the last state, and the steps' outputs stacked along the sequences' axis."""
    state, given = _tensors(state), _leaves(sequences)
    if length and not is_tracing():
        columns = [knp.unstack(x, axis=axis) for x in given]
        outputs = [None] * length
        for i in reversed(range(length)) if reverse else range(length):
            state, outputs[i] = step(state, _packed(sequences, (each[i] for each in columns)))
        return state, tree.map_structure(
            lambda *parts: None if parts[0] is None else knp.stack(parts, axis), *outputs
        )

    # One step, which nothing uses, shows what the outputs are.
    first = (slice(None),) * axis + (-1 if reverse else 0,)
    slices = (x[first] if length else cast(knp.sum(x, axis), x.dtype) for x in given)
    with _taking_back({}):
        model = _tensors(step(state, _packed(sequences, slices))[1])
    samples = [knp.expand_dims(x, axis) for x in _leaves(model)]
    if not length or tracing.finds_shapes:
        return state, _packed(model, (knp.repeat(x, length, axis) for x in samples))

    states = _leaves(state)

    def flat_step(inputs: list[Tensor]) -> list[Tensor]:
        each = iter(inputs)
        new, output = step(_packed(state, each), _packed(sequences, each))
        return _next_state("scan", states, new) + _next_state("scan", samples, output)

    where = {"axis": axis, "length": length, "reverse": reverse}
    results = iter(control.scan(Tensor, flat_step, states, given, len(samples), **where))
    return _packed(state, results), _packed(model, results)


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    unroll: Any = 1,
) -> tuple[Any, Any]:
    if not callable(f):
        raise TypeError(f"`f` should be a callable. Received: f={f}")
    if not isinstance(unroll, bool) and (not isinstance(unroll, int) or unroll < 1):
        raise ValueError(f"`unroll` must be an positive integer or boolean. Received: {unroll}")
    xs = tree.map_structure(convert_to_tensor, xs, none_is_leaf=False)
    lengths = {x.dims[whole_axis(x, 0)] for x in tree.flatten(xs) if x is not None}
    lengths |= set() if length is None else {int(length)}
    if not lengths:
        raise ValueError("Got no `xs` to scan over and `length` not provided.")
    if len(lengths) > 1:
        raise ValueError(f"scan: the lengths {sorted(lengths)} differ")
    return loop_along(f, init, xs, lengths.pop(), 0, reverse)


def map(f: Callable[[Any], Any], xs: Any) -> Any:
    return scan(lambda state, x: (state, f(x)), (), xs)[1]


def vectorized_map(function: Callable[[Any], Any], elements: Any) -> Any:
    return map(function, elements)


def associative_scan(
    f: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0
) -> Any:
    """Hillis and Steele's scan: each round combines elements twice as far apart."""
    if not callable(f):
        raise TypeError(f"`f` should be a callable. Received: f={f}")
    parts = [convert_to_tensor(x) for x in tree.flatten(elems)]
    lengths = {x.dims[whole_axis(x, axis)] for x in parts}
    if len(lengths) != 1:
        raise ValueError("Array inputs to associative_scan must have the same first dimension.")
    length = lengths.pop()

    def cut(start: int, stop: int) -> Any:
        part = builtins.slice(start, stop)
        return [x[(builtins.slice(None),) * resolve_axis(axis, x.ndim) + (part,)] for x in parts]

    parts = [knp.flip(x, axis) for x in parts] if reverse else parts
    distance = 1
    while distance < length:
        earlier, later = cut(0, length - distance), cut(distance, length)
        combined = f(tree.pack_sequence_as(elems, earlier), tree.pack_sequence_as(elems, later))
        pairs = zip(cut(0, distance), tree.flatten(combined), strict=True)
        parts = [knp.concatenate(pair, axis) for pair in pairs]
        distance *= 2
    return tree.pack_sequence_as(elems, [knp.flip(x, axis) for x in parts] if reverse else parts)
