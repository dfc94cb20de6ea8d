"""Checks of values, which a traced function makes each time it runs."""

from __future__ import annotations

import inspect
import os

from keras_cohort._binding.handles import call_op
from keras_cohort._binding.library import lib
from keras_cohort.src.tensor import Tensor, is_tracing


def _where_traced() -> str:
    """The innermost line of the user's program, and the layer that Keras is calling for it."""
    layer = ""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("keras", "keras_cohort"):
            return f" ({layer}{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno})"
        if not layer and frame.f_code.co_name == "call" and "self" in frame.f_locals:
            layer = f"{type(frame.f_locals['self']).__name__}, "
        frame = frame.f_back
    return ""


def require(condition: Tensor, shown: Tensor, message: str) -> None:
    """Raises ValueError unless the condition holds everywhere. `{}` in the message stands for the
    element of `shown` where it does not. A run has no traceback, so the message says where."""
    message += _where_traced() if is_tracing() else ""
    call_op("check", (condition, shown, lib.COH_ERROR_DATA, message.encode()))
