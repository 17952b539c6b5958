"""Products, convolutions, pools, norms and attention."""

from collections.abc import Sequence
from typing import Any

from ...graph import Value
from ..lowering import Use, lowers, require
from .pointwise import opmath, times


@lowers("mm", "bmm")
def matmul(use: Use, a: Value, b: Value) -> Value:
    return a @ b


@lowers("addmm")
def addmm(use: Use, bias: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    if opmath(use.dtype) != use.dtype:
        biases = [bias] * (beta != 0)
        return a.call("gemm", b, *biases, alpha=float(alpha), beta=float(beta))
    product = times(a @ b, alpha)
    return product if beta == 0 else product + times(bias, beta)


def per_axis(values: Sequence[int], rank: int) -> list[int]:
    return list(values) * (rank if len(values) == 1 else 1)


@lowers("convolution")
def convolution(use: Use, x: Value, filters: Value, bias: Value | None, *window: Any) -> Value:
    strides, pads, dilations, is_transposed, output_pads, groups = window
    rank = filters.ndim - 2
    attributes = {"strides": per_axis(strides, rank), "dilations": per_axis(dilations, rank)}
    attributes["pads"] = per_axis(pads, rank) * 2
    if is_transposed:
        attributes["output_padding"] = per_axis(output_pads, rank)
    operands = [filters] if bias is None else [filters, bias]
    return x.call(
        "conv_transpose" if is_transposed else "conv", *operands, group=groups, **attributes
    )


def pool(op: str, rank: int, x: Value, size: Any, strides: Any, pads: Any, **rest: Any) -> Value:
    images = x.reshape([1, *x.shape]) if x.ndim == rank + 1 else x
    window = {"kernel_shape": per_axis(size, rank), "strides": per_axis(strides or size, rank)}
    return images.call(op, pads=per_axis(pads, rank) * 2, **window, **rest)


def pools(rank: int) -> None:
    @lowers(f"max_pool{rank}d_with_indices")
    def max_pool(use: Use, *arguments: Any) -> list[Value]:
        *window, dilations, ceil_mode = arguments
        return [
            pool(
                "max_pool", rank, *window, dilations=per_axis(dilations, rank), ceil_mode=ceil_mode
            )
        ]

    @lowers(f"avg_pool{rank}d")
    def average_pool(use: Use, *arguments: Any) -> Value:
        *window, ceil_mode, counts_pads, divisor = arguments
        require(divisor is None, "it has a divisor of its own")
        return pool(
            "average_pool", rank, *window, ceil_mode=ceil_mode, count_include_pad=counts_pads
        )


pools(2)
pools(3)


def or_filled(use: Use, given: Value | None, number: int, x: Value, shape: Sequence[Any]) -> Value:
    return use.value(number if given is None else given, x.dtype).broadcast_to(shape)


def with_widest(x: Value, *parameters: Value | None) -> Value:
    """Under autocast, a norm's parameters are wider than its input."""
    is_mixed = any(each is not None and each.dtype != x.dtype for each in parameters)
    return x.cast(opmath(x.dtype)) if is_mixed else x


@lowers("native_layer_norm")
def layer_norm(
    use: Use, x: Value, row: Sequence[Any], scale: Any, bias: Any, epsilon: float
) -> list[Value]:
    x = with_widest(x, scale, bias)
    shape = x.shape[x.ndim - len(row) :]
    scale, bias = or_filled(use, scale, 1, x, shape), or_filled(use, bias, 0, x, shape)
    return [x.call("layer_norm", scale, bias, axis=-len(row), epsilon=epsilon)]


@lowers("native_group_norm")
def group_norm(use: Use, x: Value, scale: Any, bias: Any, *rest: Any) -> list[Value]:
    x, (groups, epsilon) = with_widest(x, scale, bias), rest[-2:]
    scale, bias = (
        or_filled(use, scale, 1, x, x.shape[1:2]),
        or_filled(use, bias, 0, x, x.shape[1:2]),
    )
    return [x.call("group_norm", scale, bias, num_groups=groups, epsilon=epsilon)]


@lowers("_native_batch_norm_legit_no_training")
def batch_norm(use: Use, x: Value, scale: Any, bias: Any, *rest: Any) -> list[Value]:
    mean, variance, _, epsilon = rest
    x = with_widest(x, scale, bias, mean)
    scale, bias = (
        or_filled(use, scale, 1, x, x.shape[1:2]),
        or_filled(use, bias, 0, x, x.shape[1:2]),
    )
    return [x.call("batch_norm", scale, bias, mean, variance, epsilon=epsilon)]


def attention(q: Value, k: Value, v: Value, mask: Value | None, *rest: Any) -> list[Value]:
    dropout, is_causal, scale = rest
    require(dropout == 0, "it has dropout")
    require(
        scale is None or (isinstance(scale, float) and scale != 0), "its scale is 0 or symbolic"
    )
    operands = (
        [k, v] if mask is None else [k, v, mask if mask.dtype == "bool" else mask.cast(q.dtype)]
    )
    return [q.call("attention", *operands, causal=is_causal, scale=scale or 0.0)]


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def cpu_attention(use: Use, q: Value, k: Value, v: Value, *rest: Any) -> list[Value]:
    dropout, is_causal, mask, scale = rest
    q, k, v = (x.cast(opmath(x.dtype)) for x in (q, k, v))
    return attention(q, k, v, mask, dropout, is_causal, scale)


@lowers("_scaled_dot_product_flash_attention")
def flash_attention(use: Use, q: Value, k: Value, v: Value, *rest: Any) -> list[Value]:
    dropout, is_causal, _, scale = rest
    require(not is_causal or q.shape[2] == k.shape[2], "its causal mask is aligned to the last key")
    return attention(q, k, v, None, dropout, is_causal, scale)


@lowers("_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention")
def biased_attention(use: Use, q: Value, k: Value, v: Value, mask: Any, *rest: Any) -> list[Value]:
    return attention(q, k, v, mask, rest[1], rest[2], rest[-1])
