"""Write a DLRM recommender with random weights as an ONNX model.

The graph has the form that PyTorch exports: a bottom MLP over the dense features, one lookup for
each table with its ids sliced from one matrix, pairwise dot products, and a top MLP.
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

DENSE_FEATURES = 13

# Skewed like the Criteo data set's: a few large tables and many tiny ones.
FULL_ROWS = [
    1500, 600, 200_000, 150_000, 300, 24, 12_500, 640, 10, 90_000, 5700, 180_000, 3200,
    27, 15_000, 160_000, 10, 5600, 2200, 12, 200_000, 18, 15, 120_000, 100, 100_000,
]  # fmt: skip
SMALL_ROWS = [10 + 7 * i for i in range(26)]


class Builder:
    """Collects nodes and weights. A node and its result share a name."""

    def __init__(self, seed: int = 0) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def node(self, op: str, inputs: list[str], name: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name=name, **attributes))
        return name

    def constant(self, name: str, values: NDArray[Any]) -> str:
        self.weights.append(numpy_helper.from_array(values, name))
        return name

    def normal(self, name: str, shape: tuple[int, ...], deviation: float) -> str:
        values = self.random.standard_normal(shape, dtype=np.float32)
        return self.constant(name, values * np.float32(deviation))

    def mlp(self, x: str, name: str, widths: list[int], last: str) -> str:
        for i, (fan_in, fan_out) in enumerate(itertools.pairwise(widths)):
            weight = self.normal(f"{name}{i}.weight", (fan_out, fan_in), (2 / fan_in) ** 0.5)
            bias = self.normal(f"{name}{i}.bias", (fan_out,), 0.05)
            x = self.node("Gemm", [x, weight, bias], f"{name}{i}", transB=1)
            activation = last if i == len(widths) - 2 else "Relu"
            x = self.node(activation, [x], f"{name}{i}.{activation.lower()}")
        return x

    def lookups(self, rows: list[int], width: int) -> list[str]:
        """One lookup for each table, by the matching row of the input `ids`."""
        results = []
        for i, count in enumerate(rows):
            table = self.normal(f"table{i}", (count, width), 0.7 * width**-0.25)
            ids = self.node("Gather", ["ids", self.constant(f"row{i}", np.array(i))], f"ids{i}")
            results.append(self.node("Gather", [table, ids], f"lookup{i}"))
        return results

    def model(
        self, inputs: list[onnx.ValueInfoProto], output: onnx.ValueInfoProto
    ) -> onnx.ModelProto:
        """The last node's result becomes the output."""
        self.nodes[-1].output[0] = output.name
        graph = helper.make_graph(self.nodes, "model", inputs, [output], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def make_dlrm(rows: list[int], width: int, hidden: list[int]) -> onnx.ModelProto:
    b = Builder()
    x = b.mlp("dense", "bottom", [DENSE_FEATURES, *hidden, width], last="Relu")
    joined = b.node("Concat", [x, *b.lookups(rows, width)], "features", axis=1)
    shape = b.constant("shape", np.array([-1, len(rows) + 1, width]))
    vectors = b.node("Reshape", [joined, shape], "vectors")
    turned = b.node("Transpose", [vectors], "turned", perm=[0, 2, 1])
    dots = b.node("MatMul", [vectors, turned], "dots")

    pairs = np.stack(np.tril_indices(len(rows) + 1, -1), axis=1)
    by_pair = b.node("Transpose", [dots], "by_pair", perm=[1, 2, 0])
    picked = b.node("GatherND", [by_pair, b.constant("pairs", pairs)], "picked")
    by_sample = b.node("Transpose", [picked], "by_sample", perm=[1, 0])
    interaction = b.node("Concat", [x, by_sample], "interaction", axis=1)
    b.mlp(interaction, "top", [width + len(pairs), *hidden, 1], last="Sigmoid")
    return b.model(
        [
            helper.make_tensor_value_info("dense", TensorProto.FLOAT, ["batch", DENSE_FEATURES]),
            helper.make_tensor_value_info("ids", TensorProto.INT64, [len(rows), "batch"]),
        ],
        helper.make_tensor_value_info("score", TensorProto.FLOAT, ["batch", 1]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--small", action="store_true", help="under 1 MB, in place of 320 MB")
    arguments = parser.parse_args()
    if arguments.small:
        model = make_dlrm(SMALL_ROWS, 16, [64])
    else:
        model = make_dlrm(FULL_ROWS, 64, [512, 256])
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, arguments.output)


if __name__ == "__main__":
    main()
