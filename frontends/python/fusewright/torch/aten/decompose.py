"""The decompositions that lead to the ops that have rules."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.nn import functional

from ..lowering import RULES

aten = torch.ops.aten

# These are in Core ATen or beyond it, and PyTorch can say them in terms of ops that we have.
ALSO_DECOMPOSED = (
    "_adaptive_avg_pool2d", "_adaptive_avg_pool3d", "_euclidean_dist", "addmv", "diagonal_scatter",
    "dot", "glu", "linalg_vector_norm", "pixel_shuffle", "pixel_unshuffle", "select_scatter",
    "upsample_bicubic2d", "upsample_bilinear2d", "upsample_linear1d", "upsample_nearest1d",
    "upsample_nearest2d", "upsample_nearest3d", "upsample_trilinear3d", "_upsample_nearest_exact1d",
    "_upsample_nearest_exact2d", "_upsample_nearest_exact3d", "mv",
)  # fmt: skip


def multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    """The fast path of nn.MultiheadAttention. A mask of type 1 is for padding."""
    q, k, v = (
        functional.linear(x, w, b).unflatten(2, (heads, -1)).transpose(1, 2)
        for x, w, b in zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    )
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        scores = scores.masked_fill(
            (mask[:, None, None] if mask_type == 1 else mask).bool(), -torch.inf
        )
    shares = scores.softmax(-1)
    attended = functional.linear((shares @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return attended, query.new_empty(0)
    return attended, shares.mean(1) if average_attn_weights else shares


def encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    """The fast path of nn.TransformerEncoderLayer."""
    uses_gelu, norm_first, epsilon = rest[4:7]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Any) -> Any:
        return multi_head_attention(
            x, x, x, width, heads, rest[0], rest[1], rest[2], rest[3], mask, False, False, mask_type
        )[0]

    def feed_forward(x: Any) -> Any:
        hidden = functional.linear(x, *rest[11:13])
        return functional.linear(
            functional.gelu(hidden) if uses_gelu else hidden.relu(), *rest[13:15]
        )

    for block, (scale, shift) in ((attend, rest[7:9]), (feed_forward, rest[9:11])):
        norm = functools.partial(
            functional.layer_norm, normalized_shape=[width], weight=scale, bias=shift, eps=epsilon
        )
        x = x + block(norm(x)) if norm_first else norm(x + block(x))
    return x


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """An op that has a rule stays whole."""
    table = dict(core_aten_decompositions())
    table |= get_decompositions([getattr(aten, name) for name in ALSO_DECOMPOSED])
    table[aten._native_multi_head_attention.default] = multi_head_attention
    table[aten._transformer_encoder_layer_fwd.default] = encoder_layer
    return {op: function for op, function in table.items() if str(op) not in RULES}
