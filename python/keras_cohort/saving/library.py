"""Asks the library what it has a class for."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

from keras_cohort._binding.library import Scope, ffi, lib, take_error
from keras_cohort.saving.programs import Json


def _is_refused() -> bool:
    return bool(lib.coh_error_status()) and isinstance(take_error(), NotImplementedError)


def knows_layer(config: Json) -> bool:
    """A layer alone is no model, but the library first says what it does not support."""
    with Scope():
        lib.coh_model_from_json(json.dumps(config).encode())
        return not _is_refused()


def knows_setting(key: str, config: Any) -> bool:
    """Of a compile setting. The library refuses it when it is about to train."""
    layers = [
        {"class_name": "InputLayer", "config": {"batch_shape": [None, 1]}},
        {"class_name": "Identity", "config": {}},
    ]
    model = {"class_name": "Sequential", "config": {"layers": layers}}
    with tempfile.TemporaryDirectory() as folder, Scope():
        path = Path(folder) / "model.json"
        path.write_text(json.dumps(model | {"compile_config": {key: config}}))
        loaded = lib.coh_model_load(bytes(path))
        if not loaded:
            raise take_error()
        lib.coh_fit_with(loaded, ffi.NULL, ffi.NULL)
        return not _is_refused()


def check_loads(path: Path) -> None:
    with Scope():
        if not lib.coh_model_load(bytes(path)):
            raise take_error()
