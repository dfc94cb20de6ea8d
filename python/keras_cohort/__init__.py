"""Makes Keras compute on cohort. Import it before Keras."""

from __future__ import annotations

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_cohort.checkpoints import Checkpoints
    from keras_cohort.saving import save
    from keras_cohort.src.gradients import GradientTape
    from keras_cohort.src.strategies import (
        MirroredStrategy,
        MultiWorkerMirroredStrategy,
        Strategy,
        TPUStrategy,
        get_strategy,
    )

__all__ = [
    "Checkpoints",
    "GradientTape",
    "MirroredStrategy",
    "MultiWorkerMirroredStrategy",
    "Strategy",
    "TPUStrategy",
    "get_strategy",
    "save",
]

_HOMES = dict.fromkeys(__all__, "src.strategies") | {
    "Checkpoints": "checkpoints",
    "GradientTape": "src.gradients",
    "save": "saving",
}


def _select_back_end() -> None:
    settings = sys.modules.get("keras.src.backend.config")
    if settings is not None and settings.backend() != "cohort":
        raise ImportError(
            f"Keras already computes on {settings.backend()}: import keras_cohort before keras"
        )
    os.environ["KERAS_BACKEND"] = "cohort"
    os.environ["KERAS_ALLOW_UNOFFICIAL_BACKEND"] = "1"


def __getattr__(name: str) -> Any:
    # Keras imports this package in the middle of its own import, so what needs Keras loads late.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    importlib.import_module("keras")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


_select_back_end()
