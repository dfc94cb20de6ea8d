"""Attention."""

from __future__ import annotations

import math
from typing import Any

from keras_cohort.src.convert import cast, promote, widened
from keras_cohort.src.ops import numpy as knp
from keras_cohort.src.ops.nn.activations import softmax
from keras_cohort.src.tensor import Tensor

# It is finite, so that a query which may see no key attends to all alike.
_MASKED_SCORE = -1e30


def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    scale: Any = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> Tensor:
    """The inputs are (batch, places, heads, features). Query heads may share a key head."""
    q, k, v = promote(query, key, value)
    if {q.ndim, k.ndim, v.ndim} != {4}:
        raise ValueError(
            "`dot_product_attention` only supports 4D inputs. "
            f"Received: query.shape={q.shape}, key.shape={k.shape}, value.shape={v.shape}."
        )
    if 0 < k.dims[2] < q.dims[2]:
        k, v = (knp.repeat(each, q.dims[2] // k.dims[2], axis=2) for each in (k, v))
    scale = 1 / math.sqrt(q.dims[3]) if scale is None else scale
    scores = widened(knp.einsum("btnh,bsnh->bnts", q * cast(scale, q.dtype), k))
    if attn_logits_soft_cap:
        scores = knp.tanh(scores / attn_logits_soft_cap) * attn_logits_soft_cap
    if bias is not None:
        scores = scores + cast(bias, scores.dtype)
    if is_causal:
        past = knp.tri(q.dims[1], k.dims[1], dtype="bool")
        mask = past if mask is None else knp.logical_and(mask, past)
    if mask is not None:
        scores = knp.where(mask, scores, _MASKED_SCORE)
    return knp.einsum("bnts,bsnh->btnh", cast(softmax(scores), v.dtype), v)
