"""keras.ops.linalg."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from keras_cohort.src.convert import cast, convert_to_tensor, to_float
from keras_cohort.src.ops.missing import refusing
from keras_cohort.src.tensor import Tensor, is_tracing


def _on_host(name: str, x: Any) -> NDArray[Any]:
    """The values for a decomposition by NumPy, which would cut a traced gradient."""
    if is_tracing():
        raise NotImplementedError(f"cohort has no op linalg.{name} inside a traced function")
    return cast(x, "float32").to_array()


def qr(x: Any, mode: Any = "reduced") -> tuple[Tensor, ...]:
    if mode not in ("reduced", "complete"):
        raise ValueError(f"`mode` argument value not supported. Received: mode={mode}")
    dtype = to_float(x).dtype
    return tuple(convert_to_tensor(part, dtype) for part in np.linalg.qr(_on_host("qr", x), mode))


__getattr__ = refusing("linalg")
