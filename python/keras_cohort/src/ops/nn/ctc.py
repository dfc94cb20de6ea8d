"""Connectionist temporal classification (Graves and others, 2006)."""

from __future__ import annotations

import collections
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keras_cohort.src.convert import cast, convert_to_tensor, to_float, widened
from keras_cohort.src.ops import numpy as knp
from keras_cohort.src.ops.control import loop_along
from keras_cohort.src.ops.linalg import on_host
from keras_cohort.src.ops.nn.activations import log_softmax
from keras_cohort.src.tensor import Tensor

# The logarithm of no chance at all. It is finite, so that gradients are too.
_NEVER = -1e5


def _from_before(x: Tensor, distance: int) -> Tensor:
    return knp.concatenate([knp.full_like(x[:, :distance], _NEVER), x[:, :-distance]], 1)


def ctc_loss(
    target: Any, output: Any, target_length: Any, output_length: Any, mask_index: int = 0
) -> Tensor:
    """The forward algorithm, over the labels with a blank before, between and after them."""
    labels, logs = cast(target, "int32"), log_softmax(widened(to_float(output)))
    blanks = knp.full_like(labels, mask_index)
    count = cast(target_length, "int32")[:, None]
    labels = knp.where(knp.arange(labels.dims[1]) < count, labels, blanks)
    path = knp.reshaped(knp.stack([blanks, labels], 2), (labels.dims[0], 2 * labels.dims[1]))
    path = knp.pad(path, [(0, 0), (0, 1)], constant_values=mask_index)
    may_skip = path != knp.pad(path, [(0, 0), (2, 0)], constant_values=mask_index)[:, :-2]
    emitted = knp.take_along_axis(logs, path[:, None], 2)
    is_real = knp.arange(logs.dims[1])[:, None] < cast(output_length, "int32")[:, None, None]

    def step(chances: Tensor, given: tuple[Tensor, Tensor]) -> tuple[Tensor, None]:
        skipping = knp.where(may_skip, _from_before(chances, 2), _NEVER)
        arriving = knp.logaddexp(knp.logaddexp(chances, _from_before(chances, 1)), skipping)
        return knp.where(given[1], arriving + given[0], chances), None

    places = knp.arange(path.dims[1])
    start = knp.where(places == 0, knp.zeros_like(path, "float32"), _NEVER)
    chances = loop_along(step, start, (emitted, is_real), logs.dims[1], 1, False)[0]
    ends = [knp.max(knp.where(places == 2 * count - i, chances, -1e30), 1) for i in (0, 1)]
    return -knp.logaddexp(*ends)


def _greedy(scores: Tensor, lengths: Tensor, merges: bool, blank: int) -> tuple[Tensor, Tensor]:
    is_real = knp.arange(scores.dims[1]) < lengths[:, None]
    best = knp.argmax(scores, 2)
    is_kept = is_real & (best != blank)
    if merges:
        is_kept &= best != knp.pad(best, [(0, 0), (1, 0)], constant_values=-1)[:, :-1]
    kept_first = knp.argsort(cast(~is_kept, "int32"))
    labels = knp.take_along_axis(knp.where(is_kept, best, -1), kept_first, 1)
    return labels[None], -knp.sum(knp.where(is_real, knp.max(scores, 2), 0), 1, keepdims=True)


def _beam_search(logs: NDArray[Any], width: int, blank: int) -> list[tuple[tuple[int, ...], float]]:
    """The likeliest labellings. A beam has its chances of ending in a blank, and in a label."""
    beams: dict[tuple[int, ...], list[float]] = {(): [0.0, -math.inf]}
    for frame in logs.tolist():
        longer: dict[tuple[int, ...], list[float]] = collections.defaultdict(
            lambda: [-math.inf] * 2
        )
        for labels, (after_blank, after_label) in beams.items():
            either = np.logaddexp(after_blank, after_label)
            for label, chance in enumerate(frame):
                moves = [((*labels, label), 1, either)]
                if label == blank:
                    moves = [(labels, 0, either)]
                elif labels[-1:] == (label,):
                    moves = [(labels, 1, after_label), ((*labels, label), 1, after_blank)]
                for to, ending, before in moves:
                    longer[to][ending] = np.logaddexp(longer[to][ending], before + chance)
        beams = dict(sorted(longer.items(), key=lambda beam: -np.logaddexp.reduce(beam[1]))[:width])
    return [(labels, np.logaddexp.reduce(chances)) for labels, chances in beams.items()]


def ctc_decode(
    inputs: Any,
    sequence_lengths: Any,
    strategy: str = "greedy",
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
    mask_index: int | None = 0,
) -> tuple[Tensor, Tensor]:
    scores, lengths = widened(to_float(inputs)), cast(sequence_lengths, "int32")
    blank = scores.dims[2] - 1 if mask_index is None else mask_index
    if strategy == "greedy":
        return _greedy(scores, lengths, merge_repeated, blank)
    if strategy != "beam_search":
        raise ValueError(f"Invalid strategy {strategy}. Use 'greedy' or 'beam_search'.")
    logs = on_host("nn.ctc_decode with beam search", log_softmax(scores))
    paths = np.full((top_paths, *logs.shape[:2]), -1)
    chances = np.full((len(logs), top_paths), -math.inf)
    for row, length in enumerate(lengths.tolist()):
        found = _beam_search(logs[row, :length], beam_width, blank)
        for rank, (labels, chance) in enumerate(found[:top_paths]):
            paths[rank, row, : len(labels)], chances[row, rank] = labels, chance
    return convert_to_tensor(paths), convert_to_tensor(chances)
