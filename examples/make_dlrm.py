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
# MLPerf's, from the Criteo Terabyte data set. At a width of 128 they take 96 GB.
MLPERF_ROWS = [
    39_884_406, 39_043, 17_289, 7420, 20_263, 3, 7120, 1543, 63, 38_532_951, 2_953_546, 403_346,
    10, 2208, 11_938, 155, 4, 976, 14, 39_979_771, 25_641_295, 39_664_984, 585_935, 12_972, 108, 36,
]  # fmt: skip
SMALL_ROWS = [10 + 7 * i for i in range(26)]


class Builder:
    """Collects nodes and weights. A node and its result share a name."""

    def __init__(self, seed: int = 0, sparse_file: Path | None = None) -> None:
        self.sparse_file = sparse_file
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

    def table(self, name: str, rows: int, width: int) -> str:
        """In a sparse file only the first and the last rows are random, and take space."""
        deviation = 0.7 * width**-0.25
        if self.sparse_file is None:
            return self.normal(name, (rows, width), deviation)
        offset = self.sparse_file.stat().st_size
        values = np.memmap(self.sparse_file, np.float32, "r+", offset, (rows, width))
        for ends in (values[:100], values[-100:]):
            ends[:] = self.random.normal(0, deviation, ends.shape)
        tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=values.shape)
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": self.sparse_file.name, "offset": offset, "length": values.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.weights.append(tensor)
        return name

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
            table = self.table(f"table{i}", count, width)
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


def make_dlrm(
    rows: list[int], width: int, hidden: list[int], sparse_file: Path | None = None
) -> onnx.ModelProto:
    if sparse_file is not None:
        sparse_file.write_bytes(b"")
    b = Builder(sparse_file=sparse_file)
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
    parser.add_argument("--mlperf", action="store_true", help="96 GB, in a sparse file")
    arguments = parser.parse_args()
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    if arguments.small:
        model = make_dlrm(SMALL_ROWS, 16, [64])
    elif arguments.mlperf:
        model = make_dlrm(MLPERF_ROWS, 128, [512, 256], arguments.output.with_suffix(".tables"))
    else:
        model = make_dlrm(FULL_ROWS, 64, [512, 256])
    onnx.save(model, arguments.output)


if __name__ == "__main__":
    main()
