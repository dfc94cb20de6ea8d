"""What keras.distribution asks of a back end."""

from __future__ import annotations

from typing import Any

from keras_cohort.src import strategies


def list_devices(device_type: str | None = None) -> list[str]:
    """One name for each replica of a script that names no strategy."""
    names = strategies.ambient_strategy().devices
    kinds = [name.rpartition("device:")[2].partition(":")[0].lower() for name in names]
    return [f"{kind}:{i}" for i, kind in enumerate(kinds) if (device_type or kind).lower() == kind]


def get_device_count(device_type: str | None = None) -> int:
    return len(list_devices(device_type))


def initialize(
    job_addresses: str | None, num_processes: int | None, process_id: int | None
) -> None:
    strategies.join(job_addresses, num_processes, process_id)


def num_processes() -> int:
    return strategies.ambient_strategy().num_workers


def process_id() -> int:
    return strategies.ambient_strategy().worker_index


def distribute_tensor(tensor: Any, layout: Any) -> Any:
    """A traced step's batch is split already, and everything else is whole on every replica."""
    return tensor
