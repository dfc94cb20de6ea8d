"""Gradients of the global batch's program.

A program sees true gradients only. Inside a tape, each replica holds a part of the gradient of a
value that has no batch axis, and the parts add up to it.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from keras.src import tree
from keras.src.backend.common import KerasVariable
from keras.src.backend.common.backend_utils import standardize_argnums

from keras_cohort._binding.control import recompute
from keras_cohort._binding.handles import Handle, Shape
from keras_cohort._binding.library import lib
from keras_cohort._binding.tapes import Tape, with_gradient
from keras_cohort.src.convert import FLOATS, cast, convert_to_tensor
from keras_cohort.src.tensor import Tensor, apply, tracing


def _to_part(gradient: Tensor) -> Tensor:
    if gradient.has_batch or not tracing.splits_batch:
        return gradient
    return cast(apply("scale_regularization_loss", gradient), gradient.dtype)


def _from_parts(gradient: Tensor) -> Tensor:
    if gradient.has_batch or not tracing.splits_batch:
        return gradient
    return apply("all_reduce", lib.COH_REDUCE_SUM, gradient)


def _source(x: Any) -> Handle:
    source = x.handle if isinstance(x, KerasVariable) else x
    if not isinstance(source, Handle):
        raise TypeError(f"a gradient is taken for a tensor or a variable, not for {x!r:.200}")
    return source


class GradientTape:
    """Records the ops in a `with` block, for gradients with respect to any tensor or variable."""

    _tape: Tape | None = None

    def __enter__(self) -> GradientTape:
        self.__exit__()
        self._tape, self._token = Tape(), object()
        tracing.tapes += (self._token,)
        return self

    def __exit__(self, *_: object) -> None:
        if self._tape is not None:
            self._tape.end()
            tracing.tapes = tuple(each for each in tracing.tapes if each is not self._token)

    def watch(self, _: Any) -> None:
        """Does nothing, since every tensor is watched. Programs for TensorFlow call it."""

    def gradient(self, target: Any, sources: Any, output_gradients: Any = None) -> Any:
        """The gradient of the sum of `target`, in the structure of `sources`. A source that the
        target does not depend on gets None."""
        if self._tape is None:
            raise RuntimeError("the tape has recorded nothing: use it in a `with` block")
        targets = [convert_to_tensor(each) for each in tree.flatten(target)]
        given = [1] * len(targets) if output_gradients is None else tree.flatten(output_gradients)
        upstreams = [
            _to_part(apply("broadcast_to", cast(upstream, each.dtype), Shape(each.dims)))
            for each, upstream in zip(targets, given, strict=True)
        ]
        handles = [_source(each) for each in tree.flatten(sources)]
        found = iter(self._tape.vjp(targets, upstreams, [h for h in handles if h.dtype in FLOATS]))
        parts = [next(found) if handle.dtype in FLOATS else None for handle in handles]
        gradients = [None if part is None else _from_parts(part) for part in parts]
        return tree.pack_sequence_as(sources, gradients)


def _watched(x: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    if tensor.dtype not in FLOATS:
        raise TypeError(f"a gradient is taken for floats, not for {tensor.dtype}")
    return apply("alias", tensor)


def grad(f: Callable[..., Any], argnums: Any = 0) -> Callable[..., Any]:
    def gradient_of(*args: Any, **kwargs: Any) -> Any:
        given = list(args)
        places = standardize_argnums(argnums, len(args))
        for place in places:
            given[place] = tree.map_structure(_watched, given[place])
        sources = tuple(given[place] for place in places)
        with GradientTape() as tape:
            target = f(*given, **kwargs)
        found = tree.flatten(tape.gradient(target, sources))
        filled = [
            apply("zeros_like", source) if gradient is None else gradient
            for source, gradient in zip(tree.flatten(sources), found, strict=True)
        ]
        gradients = tree.pack_sequence_as(sources, filled)
        return gradients[0] if isinstance(argnums, int) else gradients

    return gradient_of


def stop_gradient(variable: Any) -> Any:
    def stopped(x: Any) -> Tensor | None:
        return None if x is None else apply("stop_gradient", convert_to_tensor(x))

    return tree.map_structure(stopped, variable)


def _is_float_tensor(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype in FLOATS


def _call_rule(rule: Callable[..., Any], args: Sequence[Any], upstream: Any) -> Any:
    """Keras documents two forms: rule(upstream) and rule(*args, upstream)."""
    parameter = inspect.signature(rule).parameters.get("upstream")
    if parameter is not None and parameter.kind is parameter.KEYWORD_ONLY:
        return rule(*args, upstream=upstream)
    return rule(upstream)


def custom_gradient(fun: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(fun)
    def with_rule(*args: Any, **kwargs: Any) -> Any:
        args = tree.map_structure(lambda x: x.value if isinstance(x, KerasVariable) else x, args)
        result, rule = fun(*args, **kwargs)
        leaves, outputs = tree.flatten(args), [convert_to_tensor(y) for y in tree.flatten(result)]
        places = [i for i, leaf in enumerate(leaves) if _is_float_tensor(leaf)]
        structure = tree.map_structure(lambda _: 0, result)

        def backward(parts: list[Tensor]) -> list[Tensor | None]:
            upstream = tree.pack_sequence_as(structure, [_from_parts(part) for part in parts])
            found = tree.flatten(_call_rule(rule, args, upstream))
            if len(found) <= places[-1]:
                raise ValueError(f"{len(found)} gradients are given for {len(leaves)} arguments")
            return [
                None if found[i] is None else _to_part(cast(found[i], leaves[i].dtype))
                for i in places
            ]

        if places:
            outputs = with_gradient([leaves[i] for i in places], outputs, backward)
        return tree.pack_sequence_as(structure, outputs)

    return with_rule


def remat(f: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(f)
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        results = []

        def body() -> list[Tensor]:
            results.append(f(*args, **kwargs))
            return [x for x in tree.flatten(results) if isinstance(x, Tensor)]

        recompute(body)
        return results[0]

    return recomputed
