"""PyTorch's own samples, for every ATen op that has a rule."""

import contextlib
from types import SimpleNamespace

import pytest
import torch
from fusewright._model import Options
from fusewright.torch.aten import decompositions
from fusewright.torch.backend import compile_aten
from fusewright.torch.lowering import RULES
from fusewright.torch.partition import Partition
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_methods_invocations import SampleInput, op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

aten = torch.ops.aten
PACKETS = {name.split(".")[1] for name in RULES}
# These reach rules whose ops have other names.
ALSO = """__getitem__ __rmod__ __rpow__ all avg_pool2d batch_norm conv1d conv2d conv3d
    conv_transpose1d conv_transpose2d double embedding_bag group_norm index_copy interpolate
    layer_norm linear log_softmax masked_fill max_pool2d max_pool3d pad softmax tril
    scaled_dot_product_attention rms_norm adaptive_avg_pool2d"""
NAMES = {*PACKETS, *ALSO.split()}
# Their elements are unspecified, or the name is that of another function.
NOT = ("empty", "masked.", "special.", "_refs", "linalg", "nn.functional.unfold", "sparse")
# It reads beyond the tensor that it is given, and stays in PyTorch.
NOT += ("as_strided.partial_views",)
# With other types there are this many samples of each op.
SOME = 4
# No tensor on a CPU leads to the first three. The rest have no elements to compare, or are
# decomposed before a back end sees them, but not in an exported program.
WITHOUT_SAMPLES = """_scaled_dot_product_cudnn_attention _scaled_dot_product_efficient_attention
    _scaled_dot_product_flash_attention empty_permuted empty_strided reshape"""


def is_claimed(info):
    return info.name.rpartition(".")[2] in NAMES and not info.full_name.startswith(NOT)


CASES = [
    pytest.param(info, dtype, id=f"{info.full_name}-{str(dtype)[6:]}")
    for info in filter(is_claimed, op_db)
    for dtype in (torch.float32, torch.bfloat16, torch.int64, torch.bool)
    if dtype in info.supported_dtypes("cpu")
]


def samples_of(info, dtype):
    samples = [s for s in info.sample_inputs("cpu", dtype) if not s.kwargs.get("dropout_p")]
    is_main = dtype == torch.float32 or torch.float32 not in info.supported_dtypes("cpu")
    return samples if is_main else samples[:: len(samples) // SOME + 1]


def other_overloads(x, ids):
    """Those that no sample of OpInfo's calls."""
    with_numbers = "add sub div fmod remainder eq ne ge gt lt"
    row, bags = x[0], ids[:2] * 0
    return [
        *(
            getattr(aten, name).Scalar(each, 2)
            for name in with_numbers.split()
            for each in (x, ids)
        ),
        *(getattr(aten, f"bitwise_{name}").Scalar(ids, 6) for name in ("and", "or", "xor")),
        *(aten.div.Scalar_mode(x, 0.3, rounding_mode=mode) for mode in ("floor", "trunc")),
        aten.clamp_max.default(x, 0.5),
        aten.clamp_min.default(x, 0.5),
        aten.pow.Scalar(2, x),
        aten.remainder.Scalar_Tensor(7, ids + 1),
        torch.ops.prims.convert_element_type.default(x, torch.bfloat16),
        aten.fill.Tensor(x, row[0]),
        aten._unsafe_index_put.default(x, [ids], row, True),
        aten._embedding_bag.default(x, ids, bags)[0],
        aten._native_batch_norm_legit_no_training.default(x, row, row, row, row.abs(), 0, 0.1)[0],
    ]


OTHERS = SimpleNamespace(
    op=other_overloads,
    supported_dtypes=lambda _: [torch.float32],
    sample_inputs=lambda *_: [SampleInput(torch.randn(4, 5), torch.tensor([3, 0, 2]))],
)
CASES.append(pytest.param(OTHERS, torch.float32, id="other overloads"))


def traced(info, samples):
    """One graph for all the samples, its inputs, and what PyTorch gives."""
    leaves, spec = tree_flatten([(s.input, s.args, s.kwargs) for s in samples])
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        given = dict(zip(places, tensors, strict=True))
        calls = tree_unflatten([given.get(i, leaf) for i, leaf in enumerate(leaves)], spec)
        results = tree_leaves([info.op(x, *args, **kwargs) for x, args, kwargs in calls])
        # A view alone would be left to PyTorch.
        return [each.clone() for each in results if isinstance(each, torch.Tensor)]

    inputs = [leaves[i] for i in places]

    def trace(source):
        functional = torch.func.functionalize(source)
        options = {"tracing_mode": "fake", "_allow_non_fake_inputs": True}
        return make_fx(functional, decompositions(), **options)(*[x.clone() for x in inputs])

    # The first trace leaves the mutations that are inside a composite op.
    module = trace(function)
    return trace(module) if "aten.copy_." in module.code else module, inputs, function


def batches(info, dtype):
    """PyTorch itself cannot trace a few samples, whose shapes or branches depend on data."""
    samples = samples_of(info, dtype)
    try:
        return [traced(info, samples)]
    except (RuntimeError, AssertionError):
        found = []
        for sample in samples:
            with contextlib.suppress(RuntimeError, AssertionError):
                found.append(traced(info, [sample]))
        return found


@pytest.mark.parametrize(("info", "dtype"), CASES)
def test_samples(info, dtype):
    found = batches(info, dtype)
    assert found
    for module, inputs, function in found:
        got = compile_aten(module, Options())(*[x.clone() for x in inputs])
        expected = function(*[x.clone() for x in inputs])
        for number, (own, other) in enumerate(zip(got, expected, strict=True)):
            # Sums differ with their order, by a share of their largest terms.
            share = {torch.float32: 1e-5, torch.bfloat16: 2e-2}.get(other.dtype)
            scale = other.float().nan_to_num(0, 0, 0).abs().mean().nan_to_num(0).item() + 1
            bounds = {"rtol": share, "atol": share * scale} if share else {}
            torch.testing.assert_close(
                own,
                other,
                equal_nan=True,
                msg=lambda text, number=number: f"result {number}: {text}",
                **bounds,
            )


def test_the_samples_reach_every_rule():
    reached = set()
    for case in CASES:
        if case.values[1] != torch.bfloat16:
            for module, _, _ in batches(*case.values):
                partition = Partition(module.graph)
                reached |= {str(node.target) for node in (*partition.ours, *partition.floating)}
    # PyTorch adds this after tracing, for Python's floats. test_backend.py has such a call.
    reached.add("aten.true_divide.Tensor")
    assert set(RULES) - reached <= {f"aten.{name}.default" for name in WITHOUT_SAMPLES.split()}
