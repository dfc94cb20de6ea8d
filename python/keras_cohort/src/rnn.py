"""The loop of a recurrent layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from keras.src import tree

from keras_cohort.src.convert import cast, convert_to_tensor
from keras_cohort.src.ops import numpy as knp
from keras_cohort.src.ops.control import loop_along
from keras_cohort.src.tensor import Tensor, whole_axis


def _where_real(is_real: Tensor, new: Any, old: Any) -> Tensor:
    """`is_real` is (rows, 1)."""
    dims = (is_real.dims[0],) + (1,) * (knp.ndim(new) - 1)
    return knp.where(knp.reshaped(is_real, dims), new, old)


def _held_over_gaps(outputs: Tensor, mask: Tensor) -> Tensor:
    """Has each masked step repeat the output before it, or zeros at the start."""

    def step(previous: Tensor, given: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        output = _where_real(given[1], given[0], previous)
        return output, output

    start = knp.zeros_like(outputs[:, 0])
    held: Tensor = loop_along(step, start, (outputs, mask), outputs.dims[1], 1, False)[1]
    return held


def rnn(
    step_function: Callable[[Any, Any], tuple[Any, Any]],
    inputs: Any,
    initial_states: Any,
    go_backwards: bool = False,
    mask: Any = None,
    constants: Any = None,
    unroll: bool = False,
    input_length: Any = None,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    return_all_outputs: bool = True,
) -> tuple[Any, Any, Any]:
    """Gives the last output, the outputs in the order of the steps, and the last states."""

    def rows_first(x: Any) -> Tensor:
        return knp.swapaxes(x, 0, 1) if time_major else convert_to_tensor(x)

    inputs = tree.map_structure(rows_first, inputs)
    first = tree.flatten(inputs)[0]
    length = first.dims[whole_axis(first, 1)]
    if mask is not None:
        mask = rows_first(cast(mask, "bool"))
        mask = knp.any(mask[:, :, None] if mask.ndim == 2 else mask, -1, keepdims=True)

    def step(states: Any, given: tuple[Any, Tensor | None]) -> tuple[Any, Any]:
        x, is_real = given
        output, new = step_function(x, [*states, *constants] if constants else states)
        pairs = zip(tree.flatten(new), tree.flatten(states), strict=True)
        leaves = [
            cast(a if is_real is None else _where_real(is_real, a, b), b.dtype) for a, b in pairs
        ]
        return tree.pack_sequence_as(states, leaves), output

    def finished(outputs: Tensor) -> Tensor:
        outputs = knp.flip(outputs, 1) if go_backwards else outputs
        if mask is None:
            return outputs
        is_real = knp.flip(mask, 1) if go_backwards else mask
        if not zero_output_for_mask:
            return _held_over_gaps(outputs, is_real)
        dims = is_real.dims[:2] + (1,) * (outputs.ndim - 2)
        return knp.where(knp.reshaped(is_real, dims), outputs, 0)

    states, outputs = loop_along(step, initial_states, (inputs, mask), length, 1, go_backwards)
    outputs = tree.map_structure(finished, outputs)
    last = tree.map_structure(lambda x: x[:, -1], outputs)
    if not return_all_outputs:
        outputs = tree.map_structure(lambda x: x[:, None], last)
    return last, tree.map_structure(rows_first, outputs), states


def cudnn_ok(*_: Any, **__: Any) -> bool:
    return False


def _leave_to_keras(*_: Any, **__: Any) -> NoReturn:
    """Keras then runs the layer's cell through `rnn`."""
    raise NotImplementedError


lstm = gru = bidirectional_lstm = bidirectional_gru = _leave_to_keras
