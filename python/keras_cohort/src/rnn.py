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

    gives_state = False

    def step(states: Any, given: tuple[Any, Tensor | None]) -> tuple[Any, Any]:
        x, is_real = given
        output, new = step_function(x, [*states, *constants] if constants else states)
        pairs = zip(tree.flatten(new), tree.flatten(states), strict=True)
        leaves = [
            cast(a if is_real is None else _where_real(is_real, a, b), b.dtype) for a, b in pairs
        ]
        # A built-in cell's output is its first state, which holds over masked steps by itself.
        nonlocal gives_state
        gives_state = output is tree.flatten(new)[0] and not unroll
        return tree.pack_sequence_as(states, leaves), leaves[0] if gives_state else output

    def finished(outputs: Tensor) -> Tensor:
        outputs = knp.flip(outputs, 1) if go_backwards else outputs
        if mask is None or (gives_state and not zero_output_for_mask):
            return outputs
        is_real = knp.flip(mask, 1) if go_backwards else mask
        if not zero_output_for_mask:
            return _held_over_gaps(outputs, is_real)
        dims = is_real.dims[:2] + (1,) * (outputs.ndim - 2)
        return knp.where(knp.reshaped(is_real, dims), outputs, 0)

    states, outputs = loop_along(step, initial_states, (inputs, mask), length, 1, go_backwards)
    outputs = tree.map_structure(finished, outputs)
    if gives_state and (mask is None or not zero_output_for_mask):
        last = tree.flatten(states)[0]  # so that the other steps' outputs need not be stored
    else:
        last = tree.map_structure(lambda x: x[:, -1], outputs)
    if not return_all_outputs:
        outputs = tree.map_structure(lambda x: x[:, None], last)
    return last, tree.map_structure(rows_first, outputs), states


def cudnn_ok(*_: Any, **__: Any) -> bool:
    return False


def _projected(inputs: Any, mask: Any, kernel: Any, bias: Any) -> Tensor:
    """The inputs' part of all steps as one product, which is what these two gain over `rnn`."""
    if mask is not None:
        # Keras does not say here what a masked step is to give, so it must run the cell itself.
        raise NotImplementedError
    product = knp.matmul(inputs, kernel)
    return product if bias is None else product + bias


def lstm(
    inputs: Any,
    initial_state_h: Any,
    initial_state_c: Any,
    mask: Any,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    activation: Callable[[Any], Any],
    recurrent_activation: Callable[[Any], Any],
    return_sequences: bool = False,
    go_backwards: bool = False,
    unroll: bool = False,
) -> tuple[Any, Any, Any]:
    def step(x: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        admit, keep, news, show = knp.split(x + states[0] @ recurrent_kernel, 4, axis=1)
        cell = recurrent_activation(keep) * states[1] + recurrent_activation(admit) * activation(
            news
        )
        output = recurrent_activation(show) * activation(cell)
        return output, [output, cell]

    steps = _projected(inputs, mask, kernel, bias)
    states = [cast(initial_state_h, steps.dtype), cast(initial_state_c, steps.dtype)]
    return rnn(step, steps, states, go_backwards, return_all_outputs=return_sequences)


def gru(
    inputs: Any,
    initial_state: Any,
    mask: Any,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    activation: Callable[[Any], Any],
    recurrent_activation: Callable[[Any], Any],
    return_sequences: bool = False,
    go_backwards: bool = False,
    unroll: bool = False,
    reset_after: bool = True,
) -> tuple[Any, Any, Any]:
    if not reset_after:
        raise NotImplementedError
    input_bias, state_bias = (None, None) if bias is None else knp.unstack(bias)

    def step(x: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        inner = states[0] @ recurrent_kernel
        of_state = knp.split(inner if state_bias is None else inner + state_bias, 3, axis=1)
        of_input = knp.split(x, 3, axis=1)
        keep, reset = (recurrent_activation(of_input[i] + of_state[i]) for i in (0, 1))
        output = keep * states[0] + (1 - keep) * activation(of_input[2] + reset * of_state[2])
        return output, [output]

    steps = _projected(inputs, mask, kernel, input_bias)
    states = [cast(initial_state, steps.dtype)]
    return rnn(step, steps, states, go_backwards, return_all_outputs=return_sequences)


def _leave_to_keras(*_: Any, **__: Any) -> NoReturn:
    """Keras then runs the two directions as layers of their own."""
    raise NotImplementedError


bidirectional_lstm = bidirectional_gru = _leave_to_keras
