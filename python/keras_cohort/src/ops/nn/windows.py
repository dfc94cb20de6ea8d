"""Convolution and pooling. The library's windows have one or two axes; a third is composed."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from keras.src.backend.common import backend_utils, standardize_data_format

from keras_cohort._binding.handles import Options, Shape
from keras_cohort._binding.library import lib
from keras_cohort.src.convert import cast, to_float
from keras_cohort.src.ops import numpy as knp
from keras_cohort.src.tensor import Tensor, apply, whole_axis

Ints = tuple[int, ...]


def with_channels_last(inputs: Any, data_format: Any, op: Callable[[Tensor], Tensor]) -> Tensor:
    x = to_float(inputs)
    if not 3 <= x.ndim <= 5:
        raise ValueError(f"a window slides over 1 to 3 axes, but the input has shape {x.shape}")
    if standardize_data_format(data_format) == "channels_last":
        return op(x)
    return knp.moveaxis(op(knp.moveaxis(x, 1, -1)), -1, 1)


def for_each_axis(value: Any, x: Tensor) -> Ints:
    given = (value,) if isinstance(value, int) else tuple(int(each) for each in value)
    given *= x.ndim - 2 if len(given) == 1 else 1
    if len(given) != x.ndim - 2 or min(given) < 1:
        raise ValueError(f"{value} is not a positive number for each spatial axis of {x.shape}")
    return given


def _window(padding: str, **pairs: Ints) -> Options:
    if padding.lower() not in ("valid", "same"):
        raise ValueError(f"Invalid padding '{padding}', must be 'same' or 'valid'.")
    kind = lib.COH_SAME if padding.lower() == "same" else lib.COH_VALID
    return Options("window", {"padding": kind, **pairs})


def _on_planes(x: Tensor, op: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies an op on images to each plane of a volume."""
    planes = op(knp.reshaped(x, (x.dims[0] * x.dims[whole_axis(x, 1)], *x.dims[2:])))
    return knp.reshaped(planes, x.dims[:2] + planes.dims[1:])


def _conv(x: Tensor, kernel: Tensor, strides: Ints, padding: str, dilation: Ints) -> Tensor:
    if x.ndim < 5:
        return apply("conv_with", x, kernel, _window(padding, strides=strides, dilation=dilation))
    depth, reach = x.dims[1], (kernel.dims[0] - 1) * dilation[0]
    if padding.lower() == "same":
        total = max((depth - 1) // strides[0] * strides[0] + reach + 1 - depth, 0)
        x, depth = apply("pad", x, 1, total // 2, total - total // 2, 0.0), depth + total
    if depth <= reach:
        raise ValueError(f"conv: the filter {kernel.shape} is deeper than the input {x.shape}")
    rest = {"strides": strides[1:], "padding": padding, "dilation": dilation[1:]}
    terms = (
        _on_planes(
            x[:, tap * dilation[0] : depth - reach + tap * dilation[0] : strides[0]],
            functools.partial(_conv, kernel=plane, **rest),  # type: ignore[arg-type]
        )
        for tap, plane in enumerate(knp.unstack(kernel))
    )
    return functools.reduce(knp.add, terms)


def conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: Any = None,
    dilation_rate: Any = 1,
) -> Tensor:
    def op(x: Tensor) -> Tensor:
        weights = cast(kernel, x.dtype)
        if weights.ndim != x.ndim or not weights.dims[-2] or x.dims[-1] % weights.dims[-2]:
            raise ValueError(
                "The number of input channels must be evenly divisible by kernel's in_channels. "
                f"Received: inputs.shape={x.shape}, kernel.shape={weights.shape}"
            )
        steps, gaps = for_each_axis(strides, x), for_each_axis(dilation_rate, x)
        return _conv(x, weights, steps, padding, gaps)

    return with_channels_last(inputs, data_format, op)


def depthwise_conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: Any = None,
    dilation_rate: Any = 1,
) -> Tensor:
    x, weights = to_float(inputs), to_float(kernel)
    backend_utils.check_conv_input_channels(x, weights, standardize_data_format(data_format))
    grouped = knp.reshaped(weights, (*weights.dims[:-2], 1, weights.dims[-2] * weights.dims[-1]))
    return conv(x, grouped, strides, padding, data_format, dilation_rate)


def separable_conv(
    inputs: Any,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: Any = None,
    dilation_rate: Any = 1,
) -> Tensor:
    mixed = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(mixed, pointwise_kernel, data_format=data_format)


def _full_transpose(x: Tensor, kernel: Tensor, strides: Ints, dilation: Ints) -> Tensor:
    """The transpose of a convolution without padding: every place that an input reaches."""
    lengths = [
        (length - 1) * stride + (taps - 1) * gap + 1
        for length, taps, stride, gap in zip(
            x.dims[1:-1], kernel.dims[:-2], strides, dilation, strict=True
        )
    ]
    if x.ndim < 5:
        shape = Shape((x.dims[0], *lengths, kernel.dims[-2]))
        window = _window("valid", strides=strides, dilation=dilation)
        return apply("conv_transpose_with", x, kernel, shape, window)
    terms = []
    for tap, plane in enumerate(knp.unstack(kernel)):
        op = functools.partial(
            _full_transpose, kernel=plane, strides=strides[1:], dilation=dilation[1:]
        )
        planes = _on_planes(x, op)
        apart = apply("pad", knp.expand_dims(planes, 2), 2, 0, strides[0] - 1, 0.0)
        apart = knp.reshaped(apart, (x.dims[0], x.dims[1] * strides[0], *planes.dims[2:]))
        terms.append(_shifted(apart, 1, -tap * dilation[0], lengths[0]))
    return functools.reduce(knp.add, terms)


def _shifted(x: Tensor, axis: int, start: int, length: int) -> Tensor:
    """`length` places from `start` on, with zeros where x has none."""
    before, after = max(-start, 0), max(start + length - x.dims[axis], 0)
    padded = apply("pad", x, axis, before, after, 0.0)
    return apply("slice", padded, axis, start + before, start + before + length)


def conv_transpose(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: Any = None,
    dilation_rate: Any = 1,
) -> Tensor:
    def op(x: Tensor) -> Tensor:
        weights = cast(kernel, x.dtype)
        backend_utils.check_conv_transpose_input_channels(x, weights, "channels_last")
        steps, gaps = for_each_axis(strides, x), for_each_axis(dilation_rate, x)
        crops = backend_utils.compute_conv_transpose_output_crops_for_torch(
            x.shape, weights.shape, steps, padding, output_padding, gaps
        )
        result = _full_transpose(x, weights, steps, gaps)
        for axis, (before, after) in enumerate(crops, 1):
            result = _shifted(result, axis, before, result.dims[axis] - before - after)
        return result

    return with_channels_last(inputs, data_format, op)


def _pool(name: str, x: Tensor, window: Ints, strides: Ints, padding: str) -> Tensor:
    if x.ndim < 5:
        return apply(name, x, _window(padding, window=window, strides=strides))
    x = _on_planes(x, lambda planes: _pool(name, planes, window[1:], strides[1:], padding))
    columns = knp.reshaped(x, (*x.dims[:2], x.dims[2] * x.dims[3] * x.dims[4]))
    columns = _pool(name, columns, window[:1], strides[:1], padding)
    return knp.reshaped(columns, columns.dims[:2] + x.dims[2:])


def _pooling(name: str) -> Callable[..., Tensor]:
    def pool(
        inputs: Any,
        pool_size: Any,
        strides: Any = None,
        padding: str = "valid",
        data_format: Any = None,
    ) -> Tensor:
        def op(x: Tensor) -> Tensor:
            window = for_each_axis(pool_size, x)
            steps = window if strides is None else for_each_axis(strides, x)
            return _pool(name, x, window, steps, padding)

        return with_channels_last(inputs, data_format, op)

    return pool


max_pool = _pooling("max_pool_with")
average_pool = _pooling("average_pool_with")
