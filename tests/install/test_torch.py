"""The ML engineer's work with PyTorch."""

import sys

import fusewright
import onnx.parser
import torch


def test_tensors_go_in_and_come_out():
    text = """<ir_version: 10, opset_import: ["": 20]>
        g (bfloat16[n] x) => (bfloat16[n] y, bool[n] z) { y = Add(x, x)  z = Less(x, y) }"""
    x = torch.tensor([1.5, -2], dtype=torch.bfloat16, requires_grad=True)
    y, z = fusewright.compile(onnx.parser.parse_model(text))(x)
    assert torch.equal(y, x + x)
    assert z.tolist() == [True, False]


def test_the_back_end_is_found_by_its_name_alone(shell):
    script = "import torch; f = torch.compile(lambda x: x.exp().sum(), backend='fusewright')"
    script += "; print(f(torch.zeros(3)))"
    assert "tensor(3.)" in shell(sys.executable, "-c", script)


def test_the_example(shell):
    assert "[] 2 kernels" in shell(sys.executable, "with_pytorch.py")


def test_importing_the_package_does_not_import_pytorch(shell):
    shell(sys.executable, "-c", "import fusewright, sys; assert 'torch' not in sys.modules")


def test_the_harness_takes_a_function_of_pytorchs():
    sweep = fusewright.discover_strategies_with_kwargs_sweep(torch.cross, [(3, 4, 3), (3, 4, 3)])
    assert {"S(1), S(1) -> S(1)", "P(sum), R -> P(sum)"} <= set(sweep.always)
    assert sweep.dependent == [
        ({"dim": 0}, ["S(2), S(2) -> S(2)"]),
        ({"dim": 2}, ["S(0), S(0) -> S(0)"]),
    ]
    operands = [(4, 5), torch.zeros(4, 6, dtype=torch.int64)]
    assert fusewright.discover_strategies(
        lambda x, index, dim: torch.gather(x, dim, index), operands, {"dim": 1}
    ) == fusewright.discover_strategies("torch.gather", operands, {"dim": 1})


def test_cross_runs_under_dtensor(shell):
    output = shell(
        "torchrun", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "cross_dtensor.py"
    )
    assert "dim 0: the result is right, as (Shard(dim=0),)" in output
    assert "dim 1: the result is right" in output
