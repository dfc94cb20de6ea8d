"""Tapes and gradient rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from keras_cohort._binding.handles import Handle, variable_lock
from keras_cohort._binding.library import Scope, check, ffi, lib, make_object, run_callback
from keras_cohort._binding.listening import heard_as

H = TypeVar("H", bound=Handle)


class Tape:
    """Records this thread's ops from now until `end`."""

    @heard_as("tape_begin")
    def __init__(self) -> None:
        self._tape = make_object("tape_begin")

    @heard_as("tape_end")
    def end(self) -> None:
        lib.coh_tape_end(self._tape)

    @heard_as("vjp")
    def vjp(
        self, targets: Sequence[H], upstreams: Sequence[H], sources: Sequence[Handle]
    ) -> list[H | None]:
        """The gradient for each source, or None for one that no target depends on."""
        found = ffi.new("coh_tensor[]", len(sources))
        ids = [[each.id for each in group] for group in (targets, upstreams, sources)]
        with variable_lock, Scope():
            check(lib.coh_vjp(self._tape, *ids[:2], len(targets), ids[2], len(sources), found))
            return [type(targets[0]).keep(each) if each else None for each in found]


# What the library holds pointers to, until it releases them.
_rules: dict[Any, Any] = {}


@ffi.callback("coh_function_body")
def _run_rule(upstreams: Any, gradients: Any, user: Any) -> None:
    run_callback(lambda: ffi.from_handle(user)(upstreams, gradients))


@ffi.callback("void(void *)")
def _release_rule(user: Any) -> None:
    del _rules[user]


@heard_as("custom_gradient")
def with_gradient(
    inputs: Sequence[H], outputs: Sequence[H], rule: Callable[[list[H]], Sequence[H | None]]
) -> list[H]:
    """The outputs again, but `rule` takes their gradients to those of the inputs."""
    kind, count = type(outputs[0]), len(outputs)

    def enter(upstreams: Any, gradients: Any) -> None:
        for i, gradient in enumerate(rule([kind.keep(upstreams[i]) for i in range(count)])):
            gradients[i] = 0 if gradient is None else lib.coh_read(gradient.id)

    user = ffi.new_handle(enter)
    _rules[user] = user
    given = [each.id for each in inputs]
    results = ffi.new("coh_tensor[]", [each.id for each in outputs])
    with Scope():
        check(
            lib.coh_custom_gradient(
                given, len(given), results, count, _run_rule, user, _release_rule
            )
        )
        return [kind.keep(each) for each in results]
