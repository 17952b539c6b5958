"""The numerical contract of docs/numerics.md, on random graphs. HARD_SEEDS=100:2000 runs others."""

import os

import numpy as np
import onnx
import pytest
from hard_graphs import WINDOWS, HardGraph, wrong_elements
from onnx import numpy_helper

from harness import fusewright

SEEDS = [*range(32), 105, 131, 161]  # The last three convert NaN in the middle of a kernel.
if span := os.environ.get("HARD_SEEDS"):
    SEEDS = range(*map(int, span.split(":")))
SETTINGS = [
    ((), "avx512"),
    ((), "avx2"),
    ((), "baseline"),
    (("--aggressiveness", "aggressive"), "avx512"),
    (("--no-fusion",), "avx2"),
    (("--target", "gpu-emulator"), "avx512"),
    ((), "avx512"),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_on_hard_inputs(tmp_path, seed):
    check(tmp_path, HardGraph(seed), *SETTINGS[seed % len(SETTINGS)])


@pytest.mark.parametrize("geometry", WINDOWS, ids=str)
def test_winograd_is_right_beside_a_hard_input(tmp_path, geometry):
    graph = HardGraph(SEEDS[0])
    with np.errstate(all="ignore"):
        graph.outputs = [graph.convolution(geometry) for _ in range(5)]
    check(tmp_path, graph, (), "avx512")


def check(tmp_path, graph, flags, isa):
    onnx.save(graph.model(), tmp_path / "model.onnx")
    for name, values in graph.feed.items():
        onnx.save_tensor(numpy_helper.from_array(values), tmp_path / f"{name}.pb")
        flags += ("--input", f"{name}={tmp_path / name}.pb")
    command = ("run", tmp_path / "model.onnx", "--output-dir", tmp_path, *flags)
    fusewright(*command, FUSEWRIGHT_MAX_ISA=isa)

    for number, expected in enumerate(graph.outputs):
        (path,) = tmp_path.glob(f"output_{number}.*")
        is_npy = path.suffix == ".npy"
        got = np.load(path) if is_npy else numpy_helper.to_array(onnx.load_tensor(path))
        assert (got.dtype, got.shape) == (expected.values.dtype, expected.values.shape)
        wrong = wrong_elements(got, expected)
        assert not wrong.any(), (
            f"{expected.name} has {got[wrong][:4]} for {expected.values[wrong][:4]}\n"
            + "\n".join(map(onnx.printer.to_text, graph.nodes))
        )
