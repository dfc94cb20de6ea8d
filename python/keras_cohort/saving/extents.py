"""Finds the formula of a number from its values in traces at several lengths."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

Series = tuple[Any, ...]  # a number in each trace
Extents = dict[Series, Any]  # those that tensors have, with the expression that reads each

_MOST_FACTORS = 16
_LARGEST_DIVISOR = 64


def _scaled(expression: Any, factor: Any, offset: int = 0) -> Any:
    product = expression if factor == 1 else ["*", expression, factor]
    return ["+", product, offset] if offset else product


def _line(values: Series, base: Series) -> tuple[int, int] | None:
    """The whole numbers for which `values` is factor * base + offset."""
    other = next((i for i, each in enumerate(base) if each != base[0]), None)
    if other is None:
        return None
    factor = (values[other] - values[0]) // (base[other] - base[0])
    offset = values[0] - factor * base[0]
    fits = all(v == factor * b + offset for v, b in zip(values, base, strict=True))
    return (factor, offset) if fits else None


def _products(extents: Extents) -> Iterator[tuple[Series, Any]]:
    yield from extents.items()
    known = list(extents.items())
    few = known if len(known) <= _MOST_FACTORS else known[:4] + known[4 - _MOST_FACTORS :]
    for count in (2, 3):
        for factors in itertools.combinations_with_replacement(few, count):
            expression = factors[0][1]
            for _, factor in factors[1:]:
                expression = ["*", expression, factor]
            yield tuple(map(math.prod, zip(*[x for x, _ in factors], strict=True))), expression


def _others(extents: Extents) -> Iterator[tuple[Series, Any]]:
    for (a, first), (b, second) in itertools.permutations(extents.items(), 2):
        pairs = list(zip(a, b, strict=True))
        yield tuple(x + y for x, y in pairs), ["+", first, second]
        yield tuple(x - y for x, y in pairs), ["+", first, ["*", second, -1]]
        yield tuple(map(min, pairs)), ["min", first, second]
        yield tuple(map(max, pairs)), ["max", first, second]
    for series, extent in extents.items():
        yield tuple(x * (x - 1) for x in series), ["*", extent, ["+", extent, -1]]
    for divisor in range(2, _LARGEST_DIVISOR + 1):
        for shift in dict.fromkeys((0, divisor - 1, *range(divisor))):
            for series, extent in extents.items():
                quotient = ["//", _scaled(extent, 1, shift), divisor]
                yield tuple((x + shift) // divisor for x in series), quotient
                rest = ["+", extent, ["*", quotient, -divisor]]
                yield tuple(x - (x + shift) // divisor * divisor for x in series), rest


def _whole_formula(values: Series, extents: Extents) -> Any:
    for base, expression in _products(extents):
        if line := _line(values, base):
            return _scaled(expression, *line)
    for series, extent in extents.items():
        for name, pick, bound in (("min", min, max(values)), ("max", max, min(values))):
            if all(v == pick(x, bound) for v, x in zip(values, series, strict=True)):
                return [name, extent, bound]
    for base, expression in _others(extents):
        if line := _line(values, base):
            return _scaled(expression, *line)
    return None


def _real_formula(values: Series, extents: Extents) -> Any:
    for (series, extent), shift, power in itertools.product(
        _products(extents), (0, -1, 1), (1, -1, 0.5, -0.5)
    ):
        base = [max(x + shift, 1) ** power for x in series]
        factor = values[0] / base[0]
        if all(
            math.isclose(v, factor * b, rel_tol=3e-7) for v, b in zip(values, base, strict=True)
        ):
            return ["*", ["pow", _scaled(extent, 1, shift), power], factor]
    return None


def formula(values: Series, extents: Extents) -> Any:
    """An expression that gives each of the values, or None."""
    if not all(map(math.isfinite, values)):
        return None
    is_whole = all(each == int(each) for each in values)
    found = _whole_formula(tuple(map(int, values)), extents) if is_whole else None
    is_real = any(isinstance(each, float) for each in values)
    return _real_formula(values, extents) if found is None and is_real else found
