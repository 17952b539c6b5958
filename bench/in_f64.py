"""Evaluates a quantized model with ONNX's reference, and f64 in place of every other float."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

Array = NDArray[Any]
FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)


def along(values: Array | None, x: Array, axis: int, block_size: int) -> Array:
    """A scale or a zero point, in a form that broadcasts to `x`."""
    wide = np.zeros(()) if values is None else values.astype(np.float64)
    if wide.size == 1:
        return wide.reshape(())
    if block_size:
        return wide.repeat(block_size, axis).take(range(x.shape[axis]), axis)
    return wide.reshape([-1 if each == axis % x.ndim else 1 for each in range(x.ndim)])


def quantize(x: Array, scale: Array, zero: Array, axis: int = 1, **_: Any) -> Array:
    levels = np.rint(x / along(scale, x, axis, 0)) + along(zero, x, axis, 0)
    return levels.clip(np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max).astype(zero.dtype)


def dequantize(
    x: Array, scale: Array, zero: Array | None = None, axis: int = 1, block_size: int = 0, **_: Any
) -> Array:
    levels = x.astype(np.float64) - along(zero, x, axis, block_size)
    return levels * along(scale, x, axis, block_size)


def dynamic_quantize(x: Array) -> tuple[Array, ...]:
    low, high = min(x.min(), 0), max(x.max(), 0)
    scale = np.array((high - low) / 255)
    zero = np.array(np.rint(-low / scale), np.uint8)
    return quantize(x, scale, zero), scale, zero


def matmul_4_bits(a: Array, b: Array, scales: Array, **_: Any) -> Array:
    levels = np.stack([b & 15, b >> 4], -1).reshape(*b.shape[:2], -1) - 8.0
    return np.asarray(a @ (levels * scales.reshape(*b.shape[:2], 1)).reshape(len(b), -1).T)


def conv(x: Array, w: Array, b: Array, **attributes: Any) -> Array:
    steps = attributes["strides"], attributes["pads"][:2], attributes["dilations"]
    tensors = map(torch.tensor, (x, w, b))
    return np.asarray(torch.nn.functional.conv2d(*tensors, *steps, attributes["group"]))


def layer_norm(x: Array, scale: Array, shift: Array, epsilon: float) -> Array:
    centered = x - x.mean(-1, keepdims=True)
    return np.asarray(centered / np.sqrt(x.var(-1, keepdims=True) + epsilon) * scale + shift)


def attention(x: Array, w: Array, b: Array, lengths: Array, num_heads: int, **_: Any) -> Array:
    q, k, v = torch.tensor(x @ w + b).unflatten(-1, (3, num_heads, -1)).permute(2, 0, 3, 1, 4)
    mask = torch.tensor(np.arange(x.shape[1]) < lengths.reshape(-1, 1, 1, 1))
    y = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)
    return np.asarray(y.transpose(1, 2).flatten(2))


def embed(*operands: Array, epsilon: float) -> tuple[Array, ...]:
    ids, segments, words, positions, kinds, scale, shift, mask = operands
    x = words[ids] + positions[: ids.shape[1]] + kinds[segments]
    return layer_norm(x, scale, shift, epsilon), mask.sum(1)


erf = np.vectorize(math.erf)

# The ops that the reference lacks, rounds to f32, or is very slow at, as these models use them.
OWN: dict[str, Any] = {
    "Attention": attention,
    "BiasGelu": lambda x, b: (x + b) / 2 * (1 + erf((x + b) / math.sqrt(2))),
    "Conv": conv,
    "DequantizeLinear": dequantize,
    "DynamicQuantizeLinear": dynamic_quantize,
    "EmbedLayerNormalization": embed,
    "Erf": erf,
    "MatMulNBits": matmul_4_bits,
    "QuantizeLinear": quantize,
    "SkipLayerNormalization": lambda x, skip, scale, shift, b, epsilon: layer_norm(
        x + skip + b, scale, shift, epsilon
    ),
}


def widened(array: Array) -> Array:
    return array.astype(np.float64) if array.dtype in (np.float32, np.float16) else array


def evaluate_in_f64(path: Path, feed: dict[str, Array]) -> Array:
    """The first output."""
    model = onnx.load(path)
    opsets = model.opset_import
    given = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    values = {name: widened(array) for name, array in (given | feed).items()}
    waiting = list(model.graph.node)
    while waiting:
        node = next(each for each in waiting if all(name in values for name in each.input))
        waiting.remove(node)
        results: Any
        if node.op_type == "Cast" and node.attribute[-1].i in FLOATS:
            results = values[node.input[0]].astype(np.float64)
        elif node.op_type in OWN:
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            results = OWN[node.op_type](*(values[name] for name in node.input), **attributes)
        else:
            inputs = {name: values[name] for name in node.input}
            # Given a bare node, the reference ignores the opsets.
            function = onnx.helper.make_function("", "", [*inputs], node.output, [node], opsets)
            results = tuple(ReferenceEvaluator(function).run(None, inputs, {}))
        arrays = results if isinstance(results, tuple) else (results,)
        values |= {name: widened(a) for name, a in zip(node.output, arrays, strict=False)}
    return values[model.graph.output[0].name]
