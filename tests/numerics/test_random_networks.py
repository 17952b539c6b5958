"""Random networks against ONNX Runtime. NETWORK_SEEDS=100:200 runs others."""

import os

import numpy as np
import onnx
import pytest
from random_networks import Network

from harness import oracle, run

SEEDS = range(*map(int, os.environ.get("NETWORK_SEEDS", "0:12").split(":")))
REVERSES_PART_OF_A_VECTOR = 123


@pytest.mark.parametrize("seed", sorted({*SEEDS, REVERSES_PART_OF_A_VECTOR}))
def test_a_random_network_is_right_and_has_the_same_bits_on_any_threads(tmp_path, seed):
    network = Network(seed)
    model = tmp_path / "model.onnx"
    onnx.save(network.model(), model)
    feed = {"x": network.normal(network.pick(2, 4, 5), *network.item)}
    isa = ("avx512", "avx2", "avx512", "baseline")[seed % 4]
    (got,), (shared,) = (
        run(model, feed, "--threads", threads, FUSEWRIGHT_MAX_ISA=isa) for threads in (1, 2)
    )
    (expected,) = oracle(model, feed)
    nodes = "\n".join(map(onnx.printer.to_text, network.nodes))
    limit = 1e-4 * np.abs(expected).max()
    np.testing.assert_allclose(got, expected, rtol=0, atol=limit, strict=True, err_msg=nodes)
    assert got.tobytes() == shared.tobytes(), nodes
