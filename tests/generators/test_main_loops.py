"""LLVM allocates the registers, so only the assembly shows whether a tile's sums stay in them."""

import re

import pytest
from onnx.helper import make_node

from harness import floats, fusewright, save_nodes


def main_loops(folder):
    """The innermost loops that do nothing in vectors of 256 bits but multiply and add."""
    for path in folder.glob("*.s"):
        for block in re.split(r"^\.LBB", path.read_text(), flags=re.MULTILINE):
            loop = re.match(r"(\w+):.*?Inner Loop Header.*?\tj\w+\t\.LBB\1\n", block, re.DOTALL)
            if loop and len(re.findall(r"vfmadd.*ymm", loop[0])) >= 6 and "vaddps" not in loop[0]:
                yield loop[0]


@pytest.mark.parametrize(
    ("channels", "side", "filters", "taps", "stride"),
    [(3, 96, 56, 5, 1), (3, 224, 40, 4, 4), (58, 28, 58, 1, 1), (1, 28, 6, 5, 1)],
)
def test_a_convolution_keeps_its_sums_in_registers(tmp_path, channels, side, filters, taps, stride):
    pads = [taps // 2 if stride == 1 else 0] * 4
    nodes = [
        make_node("Conv", ["x", "w", "b"], ["sums"], strides=[stride] * 2, pads=pads),
        make_node("Relu", ["sums"], ["rectified"]),
        make_node("Conv", ["rectified", "last"], ["y"]),
    ]
    constants = {
        "w": floats(filters, channels, taps, taps),
        "b": floats(filters),
        "last": floats(12, filters, 1, 1),
    }
    model = save_nodes(tmp_path, nodes, {"x": floats(1, channels, side, side)}, constants)
    dump = tmp_path / "dump"
    flags = ("--name", "m", "--target", "x86-64", "--dump-dir", dump)
    fusewright("compile", model, "-o", tmp_path / "gen", *flags)
    loops = list(main_loops(dump))
    assert loops
    assert [loop for loop in loops if re.search(r"vmov\w+\t%ymm\d+, .*\(", loop)] == []
