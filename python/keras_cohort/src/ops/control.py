"""Branches and loops."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import Any

from keras.src import tree

from keras_cohort.src.convert import cast, convert_to_tensor
from keras_cohort.src.ops import numpy as knp
from keras_cohort.src.tensor import Tensor, resolve_axis, whole_axis
from keras_cohort.src.variables import Variable, watching_assignments


def _known(x: Any) -> Any:
    """The value of a scalar, or None if only a run will tell."""
    try:
        return convert_to_tensor(x).item()
    except ValueError:
        if convert_to_tensor(x).size != 1:
            raise
        return None


def _try_branch(
    branch: Callable[[], Any], changed: dict[int, Any]
) -> tuple[Any, dict[int, Tensor]]:
    """Gives the branch's result and assignments, and takes those back."""

    def note(variable: Variable) -> None:
        changed.setdefault(id(variable), (variable, variable.stored_value()))

    with watching_assignments(note):
        result = tree.map_structure(lambda x: x if x is None else convert_to_tensor(x), branch())
    assigned = {key: variable.stored_value() for key, (variable, _) in changed.items()}
    for variable, before in changed.values():
        variable.assign(before)
    return result, assigned


def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    if (known := _known(pred)) is not None:
        return true_fn() if known else false_fn()
    chosen = knp.reshape(cast(pred, "bool"), ())
    changed: dict[int, Any] = {}
    if_true, first = _try_branch(true_fn, changed)
    if_false, second = _try_branch(false_fn, changed)
    for key, (variable, before) in changed.items():
        variable.assign(knp.where(chosen, first.get(key, before), second[key]))
    return tree.map_structure(
        lambda a, b: None if a is None else knp.where(chosen, a, b), if_true, if_false
    )


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    if len(branches) == 1:
        return branches[0](*operands)
    index = cast(index, "int32")
    return cond(
        index <= 0,
        lambda: branches[0](*operands),
        lambda: switch(index - 1, branches[1:], *operands),
    )


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    maximum_iterations: Any = None,
) -> Any:
    is_sequence = isinstance(loop_vars, (tuple, list))
    state = tree.map_structure(convert_to_tensor, tuple(loop_vars) if is_sequence else (loop_vars,))
    done = 0
    while (maximum_iterations is None or done < maximum_iterations) and cond(*state):
        result = body(*state)
        state = tuple(result) if is_sequence and isinstance(result, (tuple, list)) else (result,)
        done += 1
    return state if is_sequence else state[0]


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Any) -> Any:
    for i in range(lower, upper):
        init_val = body_fun(i, init_val)
    return init_val


def loop_along(
    step: Callable[[Any, Any], tuple[Any, Any]],
    state: Any,
    sequences: Any,
    length: int,
    axis: int,
    reverse: bool,
) -> tuple[Any, Any]:
    """Gives the last state, and the steps' outputs stacked along the sequences' axis."""
    state = tree.map_structure(convert_to_tensor, state, none_is_leaf=False)
    columns = [None if x is None else knp.unstack(x, axis=axis) for x in tree.flatten(sequences)]
    outputs = [None] * length
    for i in reversed(range(length)) if reverse else range(length):
        slices = [column and column[i] for column in columns]
        state, outputs[i] = step(state, tree.pack_sequence_as(sequences, slices))
    return state, tree.map_structure(
        lambda *parts: None if parts[0] is None else knp.stack(parts, axis), *outputs
    )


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
