"""Traces a whole model as one layer: a subclassed one, or one with its own compute_loss."""

from __future__ import annotations

import contextlib
import itertools
import math
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_cohort.saving.layers import added_loss, flat_outputs, forget_last_call, graph_of, spec_of
from keras_cohort.saving.merging import DependsOnLength
from keras_cohort.saving.programs import BATCH, Json, Spec, Untraceable, in_both_modes, part, trace
from keras_cohort.saving.targets import spec_of_sample, target_specs, weight_specs
from keras_cohort.saving.variables import Layout, Variables, has_own_penalty
from keras_cohort.src.convert import FLOATS, cast

_MOST_TARGET_FORMS = 27


def _inputs_seen(model: Any) -> Any:
    """Tensors like those that a subclassed model was built with, or None."""
    seen = getattr(model, "_first_inputs", None)
    shapes = getattr(model, "_build_shapes_dict", None)
    if seen is not None and all(each is not None for each in tree.flatten(seen())):
        return seen()
    if graph_of(model) is not None:
        return graph_of(model)._inputs_struct
    if shapes:
        return tree.map_shape_structure(keras.KerasTensor, next(iter(shapes.values())))
    # It has never been called, so the best guess is that it feeds its first layer.
    return _inputs_seen(model._layers[0]) if model._layers else None


def _names(structure: Any, stem: str) -> list[str]:
    paths = [path for path, _ in tree.flatten_with_path(structure)]
    is_named = [bool(path) and isinstance(path[0], str) for path in paths]
    return [
        "_".join(map(str, path if named else (stem, *path)))
        for path, named in zip(paths, is_named, strict=True)
    ]


def _tensor(layer: str, index: int = 0) -> Json:
    return {"class_name": "__keras_tensor__", "config": {"keras_history": [layer, 0, index]}}


def _layer(class_name: str, name: str, inputs: list[Json], **config: Any) -> Json:
    nodes = [{"args": inputs, "kwargs": {}}] if inputs else []
    entry = {"module": "keras.layers", "class_name": class_name, "name": name}
    return entry | {"config": {"name": name, **config}, "inbound_nodes": nodes}


def _ports(structure: Any, names: list[str]) -> Any:
    ports = [[name, 0, 0] for name in names]
    if isinstance(structure, dict):
        return dict(zip(_names(structure, ""), ports, strict=True))
    return ports if len(ports) > 1 else ports[0]


def trackers_of(model: Any) -> list[Any]:
    """The metrics that a model or its layers update themselves, if they are of Keras's own classes.
    The variables of those are sums, so that each step's can be added up."""
    compiled = [model._loss_tracker, model._compile_metrics]
    compiled += model._compile_loss.metrics if model._compile_loss else []
    return [
        each
        for each in {id(x): x for x in model.metrics}.values()
        if type(each).__module__.startswith("keras.")
        and each.name != "loss"
        and not any(each is other for other in compiled)
    ]


class WholeModel:
    def __init__(self, model: Any, sample: Any, extras: dict[str, Any]) -> None:
        self._model, self._graph = model, graph_of(model)
        self._variables = Variables(model, model, Layout(model), extras)
        self._inputs = self._graph._inputs_struct if self._graph else _inputs_seen(model)
        if sample is not None and not self._graph:
            self._inputs = sample
        if self._inputs is None:
            raise ValueError("the model's inputs are not known: call it once, or pass `sample`")
        self._results: Any = None  # the structure of the outputs
        self._steps: list[Json] = []
        specs = self._input_specs(None if sample is None else tree.flatten(sample))
        try:
            self._programs, traces = in_both_modes(self._call, specs, self._variables.resolve)
        except Untraceable as error:
            if self._graph or sample is not None:
                raise
            # A model that Keras has loaded was built with floats, though it may take ids.
            try:
                specs = [each._replace(dtype="int32") for each in specs]
                self._programs, traces = in_both_modes(self._call, specs, self._variables.resolve)
            except Untraceable:
                raise error from error.__cause__
        self._specs = [each for each in traces[0].inputs if each]
        self.outputs = [each for each in traces[0].outputs[:-1] if each]
        by_keras = self._graph and not isinstance(self._results, dict)
        names = self._graph.output_names if by_keras else _names(self._results, "output")
        self.output_names: list[str] = names

    def _forward(self, given: list[Any], training: bool) -> tuple[Any, Any]:
        forget_last_call(self._model)
        x = tree.pack_sequence_as(self._inputs, given)
        results = self._model._forward(x, training)
        self._results = tree.map_structure(lambda _: 0, results)
        return x, results

    def _call(self, given: list[Any], training: bool) -> list[Any]:
        outputs = flat_outputs(self._forward(given, training)[1])
        penalized = [each for each in self._variables.trainable if has_own_penalty(each)]
        return [*outputs, added_loss(self._model, penalized)]

    def _input_specs(self, sample: list[Any] | None) -> list[Spec]:
        """A subclassed model declares no open lengths, so all that can be open are."""
        given = tree.flatten(self._inputs)
        if self._graph:
            declared = [spec_of(x, *x.shape[:1]) for x in given]
            if sample is None:
                return declared
            fixed = [
                spec._replace(dims=(BATCH, *np.shape(x)[1:]))
                for spec, x in zip(declared, sample, strict=True)
            ]
            opened = [declared]
        else:
            fixed = [spec_of_sample(x) for x in given]
            opened = [[_opened(x, ids) for x in fixed] for ids in (True, False)]
        for specs in opened:
            with contextlib.suppress(Untraceable, DependsOnLength):
                if specs == fixed or self._has_use_for_lengths(specs) or self._graph:
                    return specs
        return fixed

    def _has_use_for_lengths(self, specs: list[Spec]) -> bool:
        """One that only picks columns works for any width, but is meant for one."""
        programs = in_both_modes(self._call, specs, self._variables.resolve)[1]
        return programs[0].has_formulas or any(len(x.dims) > 2 for x in specs)

    def trace_steps(self, sample: list[Any] | None) -> bool:
        """Traces the model with its compute_loss. Tells whether that reads the targets."""
        inputs, count = len(self._specs), len(self.outputs)

        def packed(given: list[Any]) -> Any:
            is_absent = all(each is None for each in given)
            return None if is_absent else tree.pack_sequence_as(self._results, given)

        def step(given: list[Any], training: bool) -> list[Any]:
            for each in trackers_of(self._model):
                each.reset_state()
            x, results = self._forward(given[:inputs], training)
            y, weights = packed(given[inputs : inputs + count]), packed(given[inputs + count :])
            loss = self._model._compute_loss(x, y, results, weights, training=training)
            return [*flat_outputs(results), ops.mean(loss)]

        def add(targets: Any, weights: Any) -> bool:
            specs = [*self._specs, *targets, *weights]
            modes, traces = in_both_modes(step, specs, self._variables.resolve)
            self._steps += modes
            return any(any(each.reads[inputs : inputs + count]) for each in traces)

        forms = [
            target_specs(output, None if sample is None else sample[i])
            for i, output in enumerate(self.outputs)
        ]
        combined = sorted(itertools.product(*map(enumerate, forms)), key=_rarity)
        choices: list[list[Any]] = [
            [spec for _, spec in each] for each in combined[:_MOST_TARGET_FORMS]
        ]
        nothing: list[Any] = [None] * count
        reads_targets, errors = False, []
        for targets in (*choices, nothing):
            as_labels = [x and x._replace(dtype="int32") for x in targets]
            for typed in (targets, as_labels)[: 1 + (as_labels != targets)]:
                try:
                    reads_targets |= add(typed, nothing)
                except (Untraceable, DependsOnLength) as error:
                    errors.append(error)
                    continue
                for weights in zip(*map(weight_specs, self.outputs), strict=False):
                    with contextlib.suppress(Untraceable, DependsOnLength):
                        add(typed, weights)
                break
        if not self._steps:
            raise errors[0]
        return reads_targets

    def tracker_parts(self) -> list[Json]:
        """After trace_steps. Each adds up what a step leaves in a tracker's variables."""
        parts = [self._tracker_part(each) for each in trackers_of(self._model)]
        for each in parts:
            each["config"]["model_variables"] = len(self._variables.entries)
        return parts

    def _tracker_part(self, metric: Any) -> Json:
        def update(given: list[Any]) -> list[Any]:
            steps = [ops.ravel(cast(each, "float32")) for each in metric.variables]
            sums, values = given[3][1:] + ops.concatenate(steps), []
            for variable, start in zip(metric.variables, starts, strict=False):
                own = ops.reshape(sums[start : start + math.prod(variable.shape)], variable.shape)
                values.append((variable, cast(own, variable.dtype)))
            with keras.StatelessScope(values):
                result = ops.mean(cast(metric.result(), "float32"))
            return [ops.concatenate([ops.ravel(result), sums])]

        starts = np.cumsum([0] + [math.prod(x.shape) for x in metric.variables]).tolist()
        state = Spec("float32", (1 + starts[-1],))
        return part(
            name=metric.name,
            repeats=True,
            rises=getattr(metric, "_direction", None) == "up",
            state={"dtype": "float32", "shape": list(state.dims)},
            programs=[trace(update, [None, None, None, state], self._variables.resolve).json],
        )

    def config(self) -> Json:
        """A Functional model around the one traced layer."""
        if not self._steps:
            self._variables.leave_penalties_to_library()
        given = tree.flatten(self._inputs)
        by_keras = self._graph and not isinstance(self._inputs, dict)
        inputs = [x.name for x in given] if by_keras else _names(self._inputs, "input")
        layers = [
            _layer("InputLayer", name, [], batch_shape=_open_shape(spec), dtype=spec.dtype)
            for name, spec in zip(inputs, self._specs, strict=True)
        ]
        name = self._model.name
        while name in (*inputs, *self.output_names):
            name += "_traced"
        traced = part(
            name=name,
            inputs=len(inputs),
            outputs=len(self.outputs),
            programs=self._programs,
            **({"steps": self._steps} if self._steps else {}),
            **self._variables.config(),
        )
        nodes = [{"args": [[_tensor(each) for each in inputs]], "kwargs": {}}]
        layers.append(traced | {"name": name, "inbound_nodes": nodes})
        outputs = [name]
        if len(self.outputs) > 1:  # an output is named after its layer
            outputs = [x + "_output" if x in inputs else x for x in self.output_names]
            layers += [_layer("Identity", x, [_tensor(name, i)]) for i, x in enumerate(outputs)]
        config = {
            "name": self._model.name,
            "layers": layers,
            "input_layers": _ports(self._inputs, inputs),
            "output_layers": _ports(self._results, outputs),
        }
        return {
            "module": "keras.src.models.functional",
            "class_name": "Functional",
            "config": config,
        }


def _rarity(choice: Any) -> int:
    return sum(rank for rank, _ in choice)


def _opened(spec: Spec, ids_too: bool) -> Spec:
    """The last axis holds features, unless the values are ids."""
    kept = len(spec.dims) if ids_too and spec.dtype not in FLOATS else len(spec.dims) - 1
    return spec._replace(dims=tuple(None if 0 < i < kept else n for i, n in enumerate(spec.dims)))


def _open_shape(spec: Spec) -> list[int | None]:
    return [n if isinstance(n, int) and n >= 0 else None for n in spec.dims]
