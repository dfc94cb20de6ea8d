"""Attention."""

from __future__ import annotations

from numbers import Real
from typing import Any

from keras_cohort._binding.handles import Options, Shape
from keras_cohort.src.convert import cast, promote
from keras_cohort.src.tensor import NeedsWholeBatch, Tensor, apply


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
    if scale is not None and not isinstance(scale, Real):
        q, scale = q * cast(scale, q.dtype), 1
    fields: dict[str, Any] = {
        "causal": bool(is_causal),
        "soft_cap": float(attn_logits_soft_cap or 0),
        "average_if_masked": True,
    }
    if scale is not None:
        fields["scale"] = float(scale)
    if bias is not None:
        fields["bias"] = cast(bias, "float64" if q.dtype == "float64" else "float32")
    if mask is not None:
        fields["mask"] = cast(mask, "bool")
    given = [q, k, v, *(each for each in fields.values() if isinstance(each, Tensor))]
    if any(each.has_batch and (each.ndim < 4 or min(each.dims[1:]) < 0) for each in given):
        raise NeedsWholeBatch("attention works along the batch axis")
    rows = next((each.dims[0] for each in given if each.ndim == 4 and each.dims[0] != 1), 1)
    q, k, v = (
        apply("broadcast_to", each, Shape((rows, *each.dims[1:]))) if each.dims[0] != rows else each
        for each in (q, k, v)
    )
    return apply("attention_with", q, k, v, Options("attention", fields))
