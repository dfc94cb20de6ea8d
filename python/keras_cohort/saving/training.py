"""Traces the losses, metrics, schedules and optimizers that the library has no class for."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops, tree
from keras.saving import serialize_keras_object
from keras.src.losses.losses import LossFunctionWrapper
from keras.src.trainers import compile_utils

from keras_cohort._binding.handles import Handle
from keras_cohort.saving.library import knows_setting
from keras_cohort.saving.merging import DependsOnLength, Resolver
from keras_cohort.saving.programs import Json, Spec, Untraceable, as_constant, part, trace
from keras_cohort.saving.targets import target_specs, weight_specs
from keras_cohort.saving.variables import has_own_constraint
from keras_cohort.src.convert import cast


class LossHasVariables(Exception):
    """So it must be traced with the model, which keeps them."""


def _refuse_variable(_: Handle) -> int:
    raise LossHasVariables


@contextlib.contextmanager
def blaming(what: str) -> Iterator[None]:
    try:
        yield
    except Untraceable as error:
        raise ValueError(
            f"{what} cannot be traced. It must compute with keras.ops alone. If it needs tensors "
            f"of certain shapes, pass a batch as `sample=(x, y)`. It raised {error}"
        ) from error.__cause__
    except DependsOnLength as error:
        raise ValueError(
            f"{what} cannot be traced for all lengths and batch sizes, since {error}. To save it "
            "for fixed lengths, pass a batch as `sample=(x, y)`."
        ) from None


def _for_usual_targets(
    function: Callable[[list[Any]], Sequence[Any]],
    output: Spec,
    sample: Any,
    resolve: Resolver,
    *more: Spec,
    is_weighted: bool = True,
) -> list[Json]:
    names = [f"axis {i}" if n is None else n for i, n in enumerate(output.dims)]
    output = output._replace(dims=tuple(names))
    programs, errors = [], []
    for shape in target_specs(output, sample):
        for target in (shape, shape._replace(dtype="int32")):
            try:
                programs.append(trace(function, [target, output, None, *more], resolve).json)
            except (Untraceable, DependsOnLength) as error:
                errors.append(error)
                continue
            for weights in weight_specs(output) if is_weighted else ():
                with contextlib.suppress(Untraceable, DependsOnLength):
                    programs.append(trace(function, [target, output, weights, *more], resolve).json)
            break
    if not programs:
        raise errors[0]
    return programs


def loss_part(given: Any, output: Spec, sample: Any) -> Any:
    saved = serialize_keras_object(given)
    if given is None or knows_setting("loss", saved):
        return saved
    loss = keras.losses.get(given)
    if not isinstance(loss, keras.losses.Loss):
        loss = LossFunctionWrapper(loss, name=compile_utils.get_object_name(loss))
    with blaming(f"The loss {loss.name}"):
        programs = _for_usual_targets(
            lambda tensors: [ops.mean(loss(*tensors))], output, sample, _refuse_variable
        )
    return part(name=loss.name, keras=saved, programs=programs)


def _values_after_reset(metric: Any) -> list[Any]:
    present = [each.numpy() for each in metric.variables]
    metric.reset_state()
    first = [each.numpy() for each in metric.variables]
    for variable, values in zip(metric.variables, present, strict=True):
        variable.assign(values)
    return first


def metric_parts(given: Any, output: Spec, sample: Any, is_weighted: bool) -> list[Any]:
    """One for each result that the metric logs."""
    saved = serialize_keras_object(given)
    if knows_setting("metrics", [saved]):
        return [saved]
    metric = compile_utils.get_metric(given, None, None)
    keys: list[str | None] = []

    def build(tensors: list[Any]) -> list[Any]:
        """A metric may make its variables in its first update."""
        metric.update_state(*tensors[:2], sample_weight=None)
        result = metric.result()
        keys[:] = list(result) if isinstance(result, dict) else [None]
        return []

    def parts_for(key: str | None) -> Json:
        def update(tensors: list[Any]) -> list[Any]:
            """The state is the result, a flag for all updates but the first, and the variables."""
            state, values = tensors[3], []
            for start, initial in zip(starts, first, strict=False):
                kept = ops.reshape(state[start : start + initial.size], initial.shape)
                values.append(ops.where(state[1] > 0, cast(kept, initial.dtype.name), initial))
            with keras.StatelessScope(list(zip(metric.variables, values, strict=True))) as scope:
                metric.update_state(*tensors[:2], sample_weight=tensors[2])
                result = cast(metric.result() if key is None else metric.result()[key], "float32")
                after = [scope.get_current_value(each) for each in metric.variables]
            pieces = [ops.mean(result), 1.0, *after]
            return [ops.concatenate([ops.ravel(cast(each, "float32")) for each in pieces])]

        state = Spec("float32", (starts[-1],))
        return part(
            name=key or metric.name,
            keras=saved,
            rises=getattr(metric, "_direction", None) == "up",
            state={"dtype": "float32", "shape": [starts[-1]]},
            programs=_for_usual_targets(
                update, output, sample, as_constant, state, is_weighted=is_weighted
            ),
            **({"repeats": True} if key != keys[0] else {}),
        )

    with blaming(f"The metric {metric.name}"):
        _for_usual_targets(build, output, sample, as_constant, is_weighted=False)
        first = _values_after_reset(metric)
        starts = np.cumsum([2] + [each.size for each in first]).tolist()
        return [parts_for(key) for key in keys]


def _rate(optimizer: Any) -> Any:
    """A number or a schedule."""
    given = optimizer._learning_rate
    if isinstance(given, keras.Variable) or not callable(given):
        return float(optimizer.learning_rate)
    saved = serialize_keras_object(given)
    plain = {"module": "keras.optimizers", "class_name": "SGD", "config": {"learning_rate": saved}}
    if knows_setting("optimizer", plain):
        return saved

    def rate(tensors: list[Any]) -> list[Any]:
        with keras.StatelessScope([(optimizer._iterations, cast(tensors[0], "int32"))]):
            return [ops.reshape(cast(optimizer.learning_rate, "float32"), ())]

    with blaming("The learning rate"):
        program = trace(rate, [Spec("float32", ())], as_constant).json
    return part(name="learning rate", keras=saved, programs=[program])


def _spec_json(variable: Any) -> Json:
    return {"dtype": variable.dtype if "float" not in variable.dtype else "float32"} | {
        "shape": list(variable.shape)
    }


def _traced_optimizer(optimizer: Any, weights: list[Any], saved: Json) -> Json:
    rate = _rate(optimizer)
    skipped = (id(optimizer._iterations), id(optimizer._learning_rate))
    state = [each for each in optimizer.variables if id(each) not in skipped]
    listed = [optimizer._iterations, *state, *weights]
    indices = {each.handle.id: i for i, each in enumerate(listed)}

    def apply(tensors: list[Any]) -> list[Any]:
        # The rate is an input, so that callbacks and flags can set it.
        own = optimizer._learning_rate
        vars(optimizer)["_learning_rate"] = lambda: tensors[0]
        try:
            scale = optimizer.loss_scale_factor
            optimizer.apply([x * scale if scale else x for x in tensors[1:]], weights)
        finally:
            vars(optimizer)["_learning_rate"] = own
        return []

    def finalize(_: list[Any]) -> list[Any]:
        started = optimizer._iterations > 0
        ops.cond(started, lambda: optimizer.finalize_variable_values(weights), lambda: None)
        return []

    def described(variable: Any) -> Json:
        """A file's state replaces the initial value, which counts only for a fresh start."""
        first = variable.numpy().ravel()[:1].tolist() if int(optimizer._iterations) == 0 else []
        is_number = first and math.isfinite(first[0])
        return _spec_json(variable) | {"initial": float(first[0]) if is_number else 0}

    specs = [Spec("float32", ()), *[Spec(each.dtype, tuple(each.shape)) for each in weights]]
    with blaming(f"The optimizer {optimizer.name}"):
        return part(
            name=optimizer.name,
            keras=saved,
            learning_rate=rate,
            weights=[_spec_json(each) for each in weights],
            variables=[described(each) for each in state],
            programs=[trace(apply, specs, lambda x: indices.get(x.id)).json],
            finalizers=[trace(finalize, [], lambda x: indices.get(x.id)).json],
        )


def _with_rate(saved: Json, rate: Any) -> Json:
    changed = copy.deepcopy(saved)
    inner = changed["config"].get("inner_optimizer", changed)
    inner["config"]["learning_rate"] = rate
    return changed


def optimizer_to_trace(model: Any) -> Any:
    """The model's optimizer, built, if the library's would not do the same; or None."""
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    excludes = getattr(optimizer, "_exclude_from_weight_decay", None) or getattr(
        optimizer, "_exclude_from_weight_decay_pattern", None
    )
    if (
        not excludes
        and not any(map(has_own_constraint, model.trainable_weights))
        and knows_setting("optimizer", _with_rate(serialize_keras_object(optimizer), 0.001))
    ):
        return None
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_weights)
    return optimizer


def optimizer_part(model: Any, saved: Json) -> Json:
    optimizer = optimizer_to_trace(model)
    if optimizer is not None:
        return _traced_optimizer(optimizer, model.trainable_weights, saved)
    rate = _rate(getattr(model.optimizer, "inner_optimizer", model.optimizer))
    return _with_rate(saved, rate) if isinstance(rate, dict) else saved


def shares(setting: Any, names: list[str]) -> list[Any]:
    """Each output's share of a compile setting."""
    if isinstance(setting, dict) and set(setting) <= set(names):
        return [setting.get(name) for name in names]
    if isinstance(setting, (list, tuple)) and len(setting) == len(names):
        return list(setting)
    if len(names) > 1 and tree.is_nested(setting):
        flat = tree.flatten(setting)
        if len(flat) != len(names):
            raise ValueError(f"cannot tell which of the outputs {names} get {setting}")
        return list(flat)
    return [setting] * len(names)
