"""Placing eager ops on a device."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from keras_cohort._binding.library import check, lib


def full_device_name(name: str) -> str:
    """From Keras's "gpu" or "gpu:1" to a name that the library knows."""
    if not isinstance(name, str):
        raise ValueError(f"a device is named by a string such as 'cpu:0', not by {name!r}")
    return name if name.startswith("/") else name.upper() if ":" in name else f"{name.upper()}:0"


@contextlib.contextmanager
def device_scope(device_name: str) -> Iterator[None]:
    check(lib.coh_device_enter(full_device_name(device_name).encode()))
    try:
        yield
    finally:
        check(lib.coh_device_exit())
