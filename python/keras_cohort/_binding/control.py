"""The library's branches and loops, with bodies in Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from keras_cohort._binding.handles import Handle
from keras_cohort._binding.library import Scope, check, ffi, lib, options, run_callback
from keras_cohort._binding.listening import heard_as

H = TypeVar("H", bound=Handle)


@ffi.callback("coh_function_body")
def _first_body(inputs: Any, outputs: Any, user: Any) -> None:
    run_callback(lambda: ffi.from_handle(user)[0](inputs, outputs))


@ffi.callback("coh_function_body")
def _second_body(inputs: Any, outputs: Any, user: Any) -> None:
    run_callback(lambda: ffi.from_handle(user)[1](inputs, outputs))


def _on_arrays(
    kind: type[H], count: int, body: Callable[[list[H]], Sequence[Handle]]
) -> Callable[[Any, Any], None]:
    def enter(inputs: Any, outputs: Any) -> None:
        for i, result in enumerate(body([kind.keep(inputs[k]) for k in range(count)])):
            outputs[i] = lib.coh_read(result.id)

    return enter


def _ids(handles: Sequence[Handle]) -> Any:
    return ffi.new("coh_tensor[]", [each.id for each in handles])


@heard_as("branch")
def branch(predicate: Handle, if_true: Callable[[], None], if_false: Callable[[], None]) -> None:
    """Traces both. Only the chosen one's assignments, checks and gradients count."""
    bodies = ffi.new_handle((lambda *_: if_true(), lambda *_: if_false()))
    with Scope():
        check(lib.coh_cond(predicate.id, _first_body, _second_body, ffi.NULL, 0, bodies))


@heard_as("loop")
def loop(
    kind: type[H],
    goes_on: Callable[[list[H]], H],
    body: Callable[[list[H]], Sequence[H]],
    state: Sequence[H],
) -> list[H]:
    """`body` must give as many tensors as it takes."""
    count, values = len(state), _ids(state)
    bodies = _on_arrays(kind, count, lambda given: [goes_on(given)]), _on_arrays(kind, count, body)
    user = ffi.new_handle(bodies)
    with Scope():
        check(lib.coh_while(_first_body, _second_body, values, count, user))
        return [kind.keep(each) for each in values]


@heard_as("scan")
def scan(
    kind: type[H],
    step: Callable[[list[H]], Sequence[H]],
    states: Sequence[H],
    sequences: Sequence[H],
    output_count: int,
    **more: Any,
) -> list[H]:
    """`step` takes the states and slices, and must give the states and `output_count` outputs. So
    does this."""
    values, given = _ids(states), _ids(sequences)
    outputs = ffi.new("coh_tensor[]", output_count)
    user = ffi.new_handle((_on_arrays(kind, len(states) + len(sequences), step),))
    wanted = options(
        "scan",
        states=values,
        state_count=len(states),
        sequences=given,
        sequence_count=len(sequences),
        outputs=outputs,
        output_count=output_count,
        user=user,
        **more,
    )
    with Scope():
        check(lib.coh_scan_with(_first_body, wanted))
        return [kind.keep(each) for each in (*values, *outputs)]


def recompute(body: Callable[[], Sequence[Handle]]) -> None:
    """Has the backward pass compute the body's values again, all but those that it returns."""
    # Their number must be known beforehand. Any further ones are computed again too.
    room = 16

    def padded(_: object) -> Sequence[Handle]:
        kept = list(body()) or [Handle.keep(lib.coh_scalar(0))]
        return (kept + kept[:1] * room)[:room]

    user = ffi.new_handle((_on_arrays(Handle, 0, padded),))
    with Scope():
        check(lib.coh_recompute(_first_body, ffi.NULL, ffi.new("coh_tensor[]", room), room, user))
