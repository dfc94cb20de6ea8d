"""Finds where Keras saves the variables of a traced layer, and gives the others a place."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
from keras.src.backend.common import KerasVariable
from keras.src.random.seed_generator import global_seed_generator
from keras.src.saving import saving_lib

from keras_cohort._binding.handles import Handle
from keras_cohort.saving.programs import Json, trace
from keras_cohort.src.tensor import Tensor

_PENALTIES = (keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2)
_CONSTRAINTS = tuple(
    getattr(keras.constraints, name) for name in ("MaxNorm", "MinMaxNorm", "NonNeg", "UnitNorm")
)


class NeedsWholeModel(Exception):
    """The model cannot be saved layer by layer."""


class Layout(saving_lib.H5IOStore):
    """What Keras would write to a model's weights file, apart from the optimizer."""

    def __init__(self, model: Any) -> None:
        self._groups: dict[str, dict[str, Any]] = {}
        self.paths: dict[int, str] = {}  # by the id of each layer, ending with a slash
        layout = self

        class Visited(set[int]):
            def add(self, key: int) -> None:
                super().add(key)
                if len(layout._groups) > len(layout.paths):  # an op gets no group
                    layout.paths[key] = next(reversed(layout._groups))

        visited = Visited([id(getattr(model, "optimizer", None))])
        saving_lib._save_state(model, self, None, "", visited)
        self.arrays = {
            f"{path}vars/{key}": value
            for path, group in self._groups.items()
            for key, value in group.items()
        }

    def make(self, path: str, metadata: Any = None) -> dict[str, Any]:
        return self._groups.setdefault(f"{path}/" if path else "", {})

    def __bool__(self) -> bool:
        return True


def has_own_penalty(variable: Any) -> bool:
    return variable.regularizer is not None and type(variable.regularizer) not in _PENALTIES


def has_own_constraint(variable: Any) -> bool:
    return variable.constraint is not None and type(variable.constraint) not in _CONSTRAINTS


class Variables:
    """The variables of one traced layer. Those that it meets outside the model become its own."""

    def __init__(self, model: Any, layer: Any, layout: Layout, extras: dict[str, Any]) -> None:
        """Adds to `extras` the arrays that the weights file needs beside Keras's."""
        self._model, self._extras = model, extras
        self._prefix = layout.paths.get(id(layer), "unsaved/")
        self._taken = {each.handle.id for each in model.variables}
        self._indices: dict[int, int] = {}
        self.trainable = list(getattr(layer, "trainable_weights", ()))
        self.entries: list[Json] = []
        self._derived: list[str] = []
        stored = {
            path.removeprefix(self._prefix): value
            for path, value in layout.arrays.items()
            if path.startswith(self._prefix)
        }
        own = [*self.trainable, *getattr(layer, "variables", ())]
        own += [each for each in stored.values() if isinstance(each, KerasVariable)]
        own = list({id(each): each for each in own}.values())
        paths = self._find_paths(own, stored)
        elsewhere = {id(x) for at, x in layout.arrays.items() if not at.startswith(self._prefix)}
        if any(id(each) in elsewhere for each in own):
            raise NeedsWholeModel
        for each in own:
            self._add(each.handle, each.path, paths.get(id(each)))
        for entry, each in zip(self.entries, self.trainable, strict=False):
            entry["trainable"] = True
            if each.constraint is not None and not has_own_constraint(each):
                entry["constraint"] = keras.saving.serialize_keras_object(each.constraint)

    def _find_paths(self, own: list[Any], stored: dict[str, Any]) -> dict[int, str]:
        paths: dict[int, str] = {}
        for path, given in stored.items():
            value = given
            if not isinstance(value, (KerasVariable, Tensor)):  # a layer has saved variable.numpy()
                same = (x for x in own if id(x) not in paths and np.array_equal(x.numpy(), given))
                value = next(same, None)
                if value is None:
                    raise ValueError(
                        f"{self._prefix}{path} is computed by a save_own_variables that does not "
                        "use keras.ops, so it could not be kept up to date"
                    )
            if isinstance(value, Tensor) or id(value) in paths:
                self._derived.append(path)
            else:
                paths[id(value)] = path
        return paths

    def _add(self, handle: Handle, name: str, path: str | None, change: Any = 0) -> int:
        index = self._indices[handle.id] = len(self.entries)
        is_float = "float" in handle.dtype
        entry: Json = {"name": name, "dtype": "float32" if is_float else handle.dtype}
        entry |= {"shape": list(handle.dims), "path": path or f"cohort/{index}"}
        if path is None:
            values = handle.to_array().astype(entry["dtype"])
            self._extras[self._prefix + entry["path"]] = values ^ change if change else values
            entry["optional"] = not is_float
        self.entries.append(entry)
        return index

    def resolve(self, handle: Handle) -> int:
        if handle.id in self._indices:
            return self._indices[handle.id]
        if handle.id in self._taken:
            raise NeedsWholeModel
        # Layers that share Keras's global seed each get a copy, and must not draw the same numbers.
        is_seed = handle.dtype == "int32" and handle.dims == (2,) and bool(self._prefix)
        is_seed = is_seed and handle.id == _global_seed().handle.id
        return self._add(handle, "state", None, (len(self._extras) + 1) << 16 if is_seed else 0)

    def leave_penalties_to_library(self) -> None:
        for entry, each in zip(self.entries, self.trainable, strict=False):
            if each.regularizer is not None and not has_own_penalty(each):
                entry |= {key: float(getattr(each.regularizer, key, 0)) for key in ("l1", "l2")}

    def config(self) -> Json:
        if not self._derived:
            return {"variables": self.entries}

        def derive(_: list[Any]) -> list[Any]:
            arrays = Layout(self._model).arrays
            return [arrays[self._prefix + path] for path in self._derived]

        program = trace(derive, [], lambda x: self._indices.get(x.id)).json
        return {"variables": self.entries, "derived": self._derived, "derivations": [program]}


def _global_seed() -> Any:
    return global_seed_generator().state
