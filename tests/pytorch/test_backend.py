"""What `torch.compile` promises beyond values: shapes, strides, mutation, parameters, gradients."""

import sys
from concurrent.futures import ThreadPoolExecutor

import fusewright.torch
import pytest
import torch
from torch import nn
from torch.nn import functional

from harness import BUILD, shell


def compiled(function, **options):
    return torch.compile(function, backend="fusewright", **options)


def graphs():
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


def check(function, *inputs, fast=None, stays=(), **bounds):
    """Its results, their strides, and what it does to its inputs."""
    copies = [
        torch.empty_strided(x.shape, x.stride(), dtype=x.dtype).copy_(x)
        if isinstance(x, torch.Tensor) and 0 not in x.stride()
        else x
        for x in inputs
    ]
    got, expected = (fast or compiled(function))(*copies), function(*inputs)
    torch.testing.assert_close(got, expected, check_stride=True, **bounds)
    torch.testing.assert_close(copies, list(inputs), **bounds)
    assert [each.op for each in fusewright.torch.fallbacks()] == list(stays)


def test_one_compilation_serves_all_sizes_and_numbers():
    def function(x, shift, scale):
        tail = x[:, -(x.shape[1] // 2) :]
        return functional.interpolate(tail[None], scale_factor=1.5) * scale + shift, x.shape[0] * 2

    fast = compiled(function, dynamic=True)
    for rows, columns, shift, scale in [(3, 10, 7, 0.5), (6, 17, -4, 1.25)]:
        check(function, torch.randn(rows, columns), shift, scale, fast=fast)
    assert graphs() == 1


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.permute(2, 0, 3, 1),
        lambda x: x.to(memory_format=torch.channels_last),
        lambda x: x[1:, :, ::2],
        lambda x: x[:, :1].expand(-1, 4, -1, -1),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_strided_inputs(view, dynamic):
    def function(x):
        return x.sin() + 1, x.sum(1).mT, x[0]

    check(function, view(torch.randn(3, 4, 5, 6)), fast=compiled(function, dynamic=dynamic))


def test_outputs_alias_as_they_do_in_pytorch():
    x = torch.zeros(4, 4)
    row, doubled, column = compiled(lambda x: (x[0], (y := x * 2), y[:, 1]))(x)
    row += 1
    column += 5
    assert (x.sum(), doubled.sum()) == (4, 20)


def test_mutation():
    def function(cache, x, at, other):
        before = cache.sum(0)
        cache.index_copy_(0, at, x)
        other[1:, ::2].mul_(2)
        x.add_(1)
        return cache @ before, torch.sort(other)[0]

    inputs = [torch.randn(9, 4), torch.randn(2, 4), torch.tensor([7, 2]), torch.randn(3, 5)]
    check(function, *inputs, stays=["aten.sort.default"])


def test_a_cache_is_updated_where_it_lies():
    def function(cache, x, at):
        return cache.index_copy_(1, at, x).sum(2)

    fast, cache = compiled(function), torch.zeros(2, 9, 4)
    fast(cache, torch.ones(2, 1, 4), torch.tensor([3]))
    version = cache._version
    with torch.profiler.profile() as profile:
        sums = fast(cache, torch.ones(2, 1, 4), torch.tensor([5]))
    assert sums[0].tolist() == [0, 0, 0, 4, 0, 4, 0, 0, 0]
    assert cache._version > version
    assert "aten::copy_" not in {event.name for event in profile.events()}


def test_what_we_lack_stays_in_pytorch():
    def function(x):
        positive = torch.nonzero(x.exp() > 1)
        return torch.linalg.inv(x @ x.T + 5 * torch.eye(4)).relu(), positive.sum(0) * len(positive)

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        torch.testing.assert_close(compiled(function)(x := torch.randn(4, 4)), function(x))
    reasons = {each.op: each.reason for each in fusewright.torch.fallbacks()}
    assert reasons["aten.linalg_inv_ex.default"] == "there is no such op"
    assert "aten.nonzero.default" in reasons
    assert "aten.mm.default" not in reasons


def test_random_numbers_are_pytorchs():
    def function(x):
        return torch.rand_like(x.sin()) - functional.dropout(x, 0.5), torch.randn(3)

    results = []
    for each in (function, compiled(function)):
        torch.manual_seed(1)
        results.append(each(torch.ones(50)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("bad", [-1, 10])
def test_an_id_out_of_range_is_an_error(bad):
    with pytest.raises(fusewright.Error, match="out of range"):
        compiled(nn.Embedding(10, 4))(torch.tensor([0, bad]))


def block():
    """With this activation it does not take PyTorch's fast path."""
    return nn.TransformerEncoderLayer(32, 2, 64, 0, functional.silu, batch_first=True).eval()


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_paths_of_pytorchs_transformer(norm_first):
    layer = nn.TransformerEncoderLayer(32, 2, 64, 0, "gelu", 1e-3, True, norm_first).eval()

    def function(x, padding, future):
        both = layer(x, future, padding) + layer(x, src_key_padding_mask=padding) + layer(x)
        return layer.self_attn(both, both, both, padding)

    check(
        function,
        torch.randn(2, 5, 32),
        torch.arange(5) >= torch.tensor([[5], [3]]),
        torch.ones(5, 5).triu(1).bool(),
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("freezing", [False, True])
def test_narrow_floats_are_no_further_off_than_pytorchs(dtype, autocast, freezing):
    module, x = block(), torch.randn(2, 9, 32)
    exact = module(x)
    if not autocast:
        module, x = module.to(dtype), x.to(dtype)
    with torch.autocast("cpu", dtype, enabled=autocast):
        got, eager = compiled(module, options={"freezing": freezing})(x), module(x)
    assert got.dtype == eager.dtype
    assert (got - exact).norm() < 1.5 * (eager - exact).norm()
    assert fusewright.torch.fallbacks() == []


def test_by_default_every_write_to_a_parameter_is_seen():
    module, x = nn.Linear(8, 8), torch.randn(3, 8)
    fast = compiled(module)
    for _ in range(2):
        check(module, x, fast=fast)
        module.weight.data.mul_(2)


def test_frozen_parameters_are_packed_again_when_they_change(monkeypatch):
    packings, compile_graph = [], fusewright._core.compile
    monkeypatch.setattr(
        fusewright._core, "compile", lambda *all: packings.append(1) or compile_graph(*all)
    )
    module, other, x = nn.Linear(8, 8), nn.Linear(8, 8), torch.randn(3, 8)
    fast, other_fast = (compiled(each, options={"freezing": True}) for each in (module, other))
    for _ in range(2):
        check(module, x, fast=fast)
        check(other, x, fast=other_fast)
    assert len(packings) == 2
    module.weight.mul_(2)
    check(module, x, fast=fast)
    module.bias.data = torch.randn(8)
    check(module, x, fast=fast)
    assert len(packings) == 4
    for _ in range(5):
        module.weight.add_(1)
        check(module, x, fast=fast)
    assert len(packings) == 6


def test_gradients_are_right():
    module, x = block(), torch.randn(2, 9, 32)
    gradients = []
    with torch.enable_grad(), pytest.warns(match="needs gradients"):
        for each in (module, compiled(module)):
            gradients.append(torch.autograd.grad(each(x).square().sum(), list(module.parameters())))
    torch.testing.assert_close(*gradients)
    assert "gradients" in fusewright.torch.fallbacks()[0].reason


def test_threads_share_a_compiled_module():
    module, inputs = block(), torch.randn(16, 2, 9, 32)
    fast = torch.no_grad()(compiled(module))
    fast(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(fast, inputs)), list(map(module, inputs)))


ON_THREADS = """
import os, signal, fusewright.torch, torch

torch.set_grad_enabled(False)
x, weights = torch.randn(300, 200), torch.randn(200, 500)
fast = torch.compile(lambda x: (x @ weights).relu(), backend="fusewright")
torch.set_num_threads(1)
expected = fast(x).numpy()
torch.set_num_threads(3)
fusewright.set_threads(3)
model = fusewright.compile(torch.nn.Linear(200, 500), (x,))
torch.ones(1 << 20).exp()
before = set(os.listdir("/proc/self/task"))
assert (fast(x).numpy() == expected).all()
model(x)
assert set(os.listdir("/proc/self/task")) == before
if os.fork() == 0:
    signal.alarm(60)
    model(x)
    torch.ones(1 << 20).exp()
    os._exit(0 if (fast(x).numpy() == expected).all() else 1)
assert os.wait()[1] == 0
assert (fast(x).numpy() == expected).all()
assert torch.get_num_threads() == 3
"""


def test_kernels_run_on_the_threads_of_pytorch_and_a_fork_is_safe():
    shell(sys.executable, "-c", ON_THREADS)


def test_an_unknown_option_is_refused():
    with pytest.raises(Exception, match="no option 'frozen'"):
        compiled(lambda x: x + 1, options={"frozen": True})(torch.ones(1))


def test_an_exported_program(tmp_path):
    module, batch = block(), torch.export.Dim("batch", max=40)
    program = torch.export.export(module, (torch.randn(2, 9, 32),), dynamic_shapes=[{0: batch}])
    torch.export.save(program, tmp_path / "m.pt2")
    model = fusewright.compile(tmp_path / "m.pt2")
    assert model.inputs == {"src": "f32[src_0, 9, 32]"}
    for x in (torch.randn(1, 9, 32), torch.randn(7, 9, 32)):
        torch.testing.assert_close(model(x), module(x))
    with pytest.raises(fusewright.Error, match="exported for src_0"):
        model(torch.randn(41, 9, 32))
    model.save(tmp_path, "m")
    shell("cc", "-shared", "-u", "m_run", tmp_path / "libm.a", "-o", tmp_path / "m.so")


def test_a_module_whose_buffer_is_state():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            return self.total.add_(x) * 2

    context = fusewright.compile(Total(), {"x": torch.ones(2)}).context()
    assert [context(torch.ones(2)).tolist() for _ in range(2)] == [[2, 2], [4, 4]]


def test_a_program_with_ops_that_we_lack_is_refused():
    class Odd(nn.Module):
        def forward(self, x):
            return x.lgamma().lgamma() + x.digamma()

    with pytest.raises(
        fusewright.Error, match=r"lgamma.default \(2, such as lgamma\).*\n.*digamma"
    ):
        fusewright.compile(Odd(), torch.ones(2))


def test_an_onnx_program():
    module, x = nn.Linear(4, 4).eval(), torch.randn(2, 4)
    torch.testing.assert_close(fusewright.compile(torch.onnx.export(module, (x,)))(x), module(x))


def test_a_custom_op():
    fusewright.load_plugin(BUILD / "examples/libexample_ops.so")
    attend = fusewright.torch.custom_op("window_attention")

    def definition(q, sinks):
        behind = torch.arange(q.shape[1])[:, None] - torch.arange(q.shape[1])
        logits = (q @ q.mT / 4).masked_fill((behind < 0) | (behind >= 3), -torch.inf)
        return (
            torch.cat([logits, sinks[:, None, None].expand(-1, q.shape[1], 1)], -1).softmax(-1)[
                ..., :-1
            ]
            @ q
        ).relu()

    def function(q, sinks):
        torch._dynamo.mark_static(q, 2)
        return attend(q, q, q, sinks, window=3).relu()

    fast = compiled(function, dynamic=True, fullgraph=True)
    for tokens in (7, 12):
        q, sinks = torch.randn(2, tokens, 16), torch.randn(2)
        for each in (function, fast):
            torch.testing.assert_close(each(q, sinks), definition(q, sinks))
    assert (graphs(), fusewright.torch.fallbacks()) == (1, [])
    assert fusewright.torch.explain().startswith("1 kernel\n")
    torch.library.opcheck(attend, (q, q, q, sinks))


def test_a_custom_op_takes_dtensors():
    from torch.distributed import tensor  # noqa: PLC0415 - it is slow to import
    from torch.testing._internal.distributed.fake_pg import FakeStore  # noqa: PLC0415

    fusewright.load_plugin(BUILD / "examples/libexample_ops.so")
    recur = fusewright.torch.custom_op("linear_recurrence")
    torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        mesh, x = tensor.init_device_mesh("cpu", (2,)), torch.rand(5, 4)
        part = tensor.DTensor.from_local(x, mesh, [tensor.Shard(1)])
        y = recur(part, part)
        assert y.placements == (tensor.Shard(1),)
        torch.testing.assert_close(y.to_local(), recur(x, x))
    finally:
        torch.distributed.destroy_process_group()
