"""The shapes that targets and sample weights may have. A model does not declare them, so a loss
is traced for each usual one that it accepts."""

from __future__ import annotations

from typing import Any

import numpy as np

from keras_cohort.saving.programs import BATCH, Spec
from keras_cohort.src.convert import resolve_dtype


def spec_of_sample(x: Any) -> Spec:
    x = x if hasattr(x, "shape") else np.asarray(x)
    return Spec(resolve_dtype(x.dtype), (BATCH, *tuple(x.shape)[1:]))


def target_specs(output: Spec, sample: Any) -> list[Spec]:
    """The most usual come first."""
    dims, leading = output.dims, output.dims[: max(len(output.dims) - 1, 1)]
    shapes = [dims, leading, (*leading, 1), (BATCH,), (*leading, "width"), (BATCH, "width")]
    if sample is not None:
        seen = spec_of_sample(sample).dims
        tied = [a if isinstance(a, str) else b for a, b in zip(dims, seen, strict=False)]
        shapes = [(*tied, *seen[len(tied) :]), *shapes[:3], seen]
    return [Spec("float32", shape) for shape in dict.fromkeys(shapes)]


def weight_specs(output: Spec) -> list[Spec]:
    """One for each row, and one for each step or pixel."""
    shapes = [(BATCH,), output.dims[:-1] if len(output.dims) > 2 else (BATCH, 1)]
    return [Spec("float32", shape) for shape in shapes]
