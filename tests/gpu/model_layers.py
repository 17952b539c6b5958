"""One layer of each kind that ResNet-18, MiniLM, DistilGPT-2 and DLRM have, at their own sizes."""

import numpy as np
import onnx
from onnx import numpy_helper

from harness import random, save_model

LAYERS = """(T[8, 3, 224, 224] image, T[8, 128, 384] x, bool[8, 1, 1, 128] mask, T[1, 12, 64, 64] q,
             T[1, 64, 768] hidden, T[2048, 27, 64] features)
         => (T[8, 128, 1, 1] pooled, T[8, 128, 1536] wide, T[1, 12, 64, 64] causal,
             T[1, 64, 5027] logits, T[2048, 27, 27] dots)
            <int64[4] heads = {8, 128, 12, 32}, int64[3] rows = {8, 128, 384}> {
    stem = Conv<pads = [3, 3, 3, 3], strides = [2, 2]>(image, stem_w)
    small = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(stem)
    block = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(small, block_w)
    active = Relu(block)
    pooled = GlobalAveragePool(active)
    a = MatMul(x, a_w)
    b = MatMul(x, b_w)
    a_split = Reshape(a, heads)
    b_split = Reshape(b, heads)
    a_heads = Transpose<perm = [0, 2, 1, 3]>(a_split)
    b_heads = Transpose<perm = [0, 2, 1, 3]>(b_split)
    attended = Attention(a_heads, b_heads, b_heads, mask)
    turned = Transpose<perm = [0, 2, 1, 3]>(attended)
    joined = Reshape(turned, rows)
    up = MatMul(joined, up_w)
    wide = Gelu(up)
    causal = Attention<is_causal = 1>(q, q, q)
    logits = MatMul(hidden, head_w)
    columns = Transpose<perm = [0, 2, 1]>(features)
    dots = MatMul(features, columns)
}"""
WEIGHTS = {
    "stem_w": (64, 3, 7, 7),
    "block_w": (128, 64, 3, 3),
    "a_w": (384, 384),
    "b_w": (384, 384),
    "up_w": (384, 1536),
    "head_w": (768, 5027),
}


def layers_of(dtype, folder):
    name, numbers = {"f32": ("float", np.float32), "f16": ("float16", np.float16)}[dtype]
    path = save_model(folder, LAYERS.replace("T[", f"{name}["), opset=23)
    model = onnx.load(path)
    for weight, shape in WEIGHTS.items():
        values = random.standard_normal(shape).astype(numbers)
        model.graph.initializer.append(numpy_helper.from_array(values, weight))
    onnx.save(model, path)
    return path
