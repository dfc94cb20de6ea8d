"""Traces the layers of a Functional or Sequential model that the library has no class for."""

from __future__ import annotations

import copy
from typing import Any

import keras
from keras import ops, tree
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.models import Functional
from keras.src.utils.naming import to_snake_case

from keras_cohort.saving.library import knows_layer
from keras_cohort.saving.programs import BATCH, Json, Spec, in_both_modes, part
from keras_cohort.saving.variables import Layout, NeedsWholeModel, Variables, has_own_penalty
from keras_cohort.src.convert import HALF_FLOATS, cast, convert_to_tensor, resolve_dtype


def is_plain_model(layer: Any) -> bool:
    return type(layer) in (Functional, keras.Sequential) and graph_of(layer) is not None


def graph_of(model: Any) -> Any:
    """The Functional that describes a model's inputs and outputs, or None."""
    return model if isinstance(model, Functional) else getattr(model, "_functional", None)


def spec_of(x: Any, batch: int | None = None) -> Spec:
    """Of a symbolic tensor. `batch` is the batch size that the model's inputs name, if any."""
    dims, mask = tuple(x.shape), get_keras_mask(x)
    dims = (BATCH, *dims[1:]) if dims and dims[0] in (None, batch) else dims
    return Spec(resolve_dtype(x.dtype), dims, None if mask is None else len(mask.shape))


def forget_last_call(layer: Any) -> None:
    """A trace leaves its losses in layers, and its dropout masks in recurrent cells."""
    if isinstance(layer, keras.Layer):
        layer._clear_losses()
        for each in layer._flatten_layers():
            if hasattr(each, "reset_recurrent_dropout_mask"):
                each.reset_dropout_mask()
                each.reset_recurrent_dropout_mask()


def flat_outputs(results: Any) -> list[Any]:
    """The library's layers compute in float32."""
    outputs = []
    for each in tree.flatten(results):
        output = convert_to_tensor(each)
        if output.dtype in HALF_FLOATS:
            output = cast(output, "float32")
            set_keras_mask(output, get_keras_mask(each))
        outputs.append(output)
    return outputs


def added_loss(layer: Any, penalized: list[Any]) -> Any:
    """What the last call added, and the penalties of these weights. None if there is nothing."""
    inner = layer._flatten_layers() if isinstance(layer, keras.Layer) else []
    losses = [loss for each in inner for loss in each._get_own_losses()]
    losses += [each.regularizer(each) for each in penalized]
    return sum(ops.sum(cast(loss, "float32")) for loss in losses) if losses else None


def _is_symbolic(x: Any) -> bool:
    return isinstance(x, keras.KerasTensor)


def _saved_tensors(value: Any) -> list[Json]:
    """Those in a saved call's arguments, in the order in which Keras flattens them."""
    if isinstance(value, dict):
        if value.get("class_name") == "__keras_tensor__":
            return [value]
        value = [value[key] for key in sorted(value)]
    return [x for each in value for x in _saved_tensors(each)] if isinstance(value, list) else []


class LayerTracer:
    def __init__(self, model: Any, extras: dict[str, Any]) -> None:
        self._model, self._extras, self._layout = model, extras, Layout(model)
        self._batch = graph_of(model).inputs[0].shape[:1] or (None,)
        self._traced: set[int] = set()

    def rewrite(self, model: Any, config: Json) -> Json:
        """The model's config, with traced parts in place of those layers."""
        config, graph = copy.deepcopy(config), graph_of(model)
        operations = {each.name: each for each in graph.operations}
        nodes = [node for depth in graph._nodes_by_depth.values() for node in depth]
        entries = config["config"]["layers"]
        for i, entry in enumerate(entries):
            layer = operations.get(entry.get("name") or entry["config"].get("name"))
            if layer is None or isinstance(layer, keras.layers.InputLayer):
                continue
            if is_plain_model(layer):
                entries[i] = self.rewrite(layer, entry)
            elif not knows_layer(entry) or _has_adapters(layer):
                entries[i] = self._entry(layer, entry, [x for x in nodes if x.operation is layer])
        return config

    def _entry(self, layer: Any, entry: Json, nodes: list[Any]) -> Json:
        calls = [(node.arguments.args, node.arguments.kwargs) for node in nodes]
        forms = {repr(tree.map_structure(lambda x: _is_symbolic(x) or x, call)) for call in calls}
        variables = Variables(self._model, layer, self._layout, self._extras)
        penalized = [each for each in variables.trainable if has_own_penalty(each)]
        if len(forms) != 1 or id(layer) in self._traced or (penalized and len(calls) > 1):
            raise NeedsWholeModel
        self._traced.add(id(layer))
        variables.leave_penalties_to_library()

        def call(given: list[Any], training: bool) -> list[Any]:
            each = iter(given)
            leaves = [next(each) if _is_symbolic(x) else x for x in tree.flatten(calls[0])]
            args, kwargs = tree.pack_sequence_as(calls[0], leaves)
            if isinstance(layer, keras.Layer) and kwargs.get("training") is None:
                kwargs = {**kwargs, "training": training}
            forget_last_call(layer)
            return [*flat_outputs(layer(*args, **kwargs)), added_loss(layer, penalized)]

        signatures = {}
        for node, arguments in zip(nodes, calls, strict=True):
            tensors = filter(_is_symbolic, tree.flatten(arguments))
            signatures[tuple(spec_of(x, *self._batch) for x in tensors)] = node
        programs = []
        # The library takes the first program whose shapes fit, and cannot tell masks apart.
        if len({tuple(x[:2] for x in specs) for specs in signatures}) < len(signatures):
            raise NeedsWholeModel
        for specs, node in signatures.items():
            modes, traces = in_both_modes(call, specs, variables.resolve)
            programs += modes
            # The next layer is traced with a mask only if Keras's graph shows one.
            for x, made in zip(node.outputs, traces[0].outputs, strict=False):
                if made and made.mask_rank != spec_of(x).mask_rank:
                    raise NeedsWholeModel
        is_layer = isinstance(layer, keras.Layer)
        traced = part(
            name=layer.name,
            group=to_snake_case(type(layer).__name__) if is_layer else "traced_op",
            inputs=len(specs),
            outputs=len(nodes[0].outputs),
            programs=programs,
            **variables.config(),
        )
        if "inbound_nodes" in entry:
            traced["name"] = entry["name"]
            traced["inbound_nodes"] = [
                {"args": [_saved_tensors([x["args"], x["kwargs"]])], "kwargs": {}}
                for x in entry["inbound_nodes"]
            ]
        return traced


def _has_adapters(layer: Any) -> bool:
    """Keras saves LoRA's matrices merged, and a run could not go on with them."""
    inner = layer._flatten_layers() if isinstance(layer, keras.Layer) else []
    return any(getattr(each, "lora_enabled", False) for each in inner)
