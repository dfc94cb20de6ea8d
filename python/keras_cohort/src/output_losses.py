"""The reported loss of each of a model's outputs.

Keras weighs a batch in it by `shape[0]`, which is None in a trace. A short last batch would then
count as much as a full one.
"""

from __future__ import annotations

from typing import Any

from keras.src import tree
from keras.src.metrics import Mean
from keras.src.trainers.compile_utils import CompileLoss

from keras_cohort.src import ops


class _MeanOverRows(Mean):
    rows: Any = None

    def update_state(self, values: Any, sample_weight: Any = None) -> None:
        super().update_state(values, self.rows if sample_weight is None else sample_weight)


class OutputLosses(CompileLoss):
    def build(self, y_true: Any, y_pred: Any) -> None:
        super().build(y_true, y_pred)
        self.metrics[:] = [_MeanOverRows(name=metric.name) for metric in self.metrics]

    def _call_loss(self, loss_fn: Any, y_true: Any, y_pred: Any, *others: Any) -> Any:
        for metric in self.metrics:
            metric.rows = ops.shape(tree.flatten(y_pred)[0])[0]
        return super()._call_loss(loss_fn, y_true, y_pred, *others)
