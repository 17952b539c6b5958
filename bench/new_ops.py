"""Race the ops of examples/ops against torch.compile, and check them against PyTorch.

Each op has the plain PyTorch definitions that we know to be fast, and the fastest one counts.
Weights are constants for both contenders, and Inductor may freeze them.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from compiled import Compiled
from gemv import BYTES, readers
from timing import FAIR_MEMORY, Call, race, restart_with

HEADS, TOKENS, HEAD_WIDTH, WINDOW, PAGE = 16, 4096, 64, 256, 16
STEPS, CHANNELS, STATES = 1024, 1536, 16
WIDTH, HIDDEN, EXPERTS, CHOSEN = 2048, 5632, 8, 2
# Inductor unrolls a Python loop, so a recurrence is compiled so many steps at a time.
CHUNK = 16

Definition = Callable[..., Any]


@dataclass
class Case:
    op: str
    inputs: list[Tensor]
    peers: dict[str, Definition]
    """Each takes the inputs, and is compiled already."""
    weights: list[Tensor] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    least_bytes: int = 0
    """What any implementation must read from memory, where that is the limit."""


def compiled(definition: Definition, *weights: Tensor, freezing: bool = True) -> Definition:
    module = torch.nn.Module()
    module.weights = torch.nn.ParameterList(torch.nn.Parameter(each, False) for each in weights)
    module.forward = lambda *inputs: definition(*inputs, *module.weights)
    fast: Definition = torch.compile(module.eval(), dynamic=False, options={"freezing": freezing})
    return fast


def in_chunks(steps: Definition, state: Tensor, *sequences: Tensor) -> Tensor:
    results = []
    for chunk in zip(*(each.split(CHUNK) for each in sequences), strict=True):
        result, state = steps(state, *chunk)
        results.append(result)
    return torch.cat(results)


def selective_scan() -> Case:
    a, skip = -torch.rand(CHANNELS, STATES), torch.randn(CHANNELS)

    def steps(h: Tensor, u: Tensor, delta: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        results = []
        for t in range(len(u)):
            h = torch.exp(delta[t, :, None] * a) * h + (delta[t] * u[t])[:, None] * b[t]
            results.append((h * c[t]).sum(-1) + skip * u[t])
        return torch.stack(results), h

    def whole(step: Definition, u: Tensor, delta: Tensor, _: Tensor, *rest: Tensor) -> Tensor:
        return in_chunks(step, torch.zeros_like(a), u[0], delta[0], rest[0][0], rest[1][0])[None]

    u, delta = torch.randn(1, STEPS, CHANNELS), torch.rand(1, STEPS, CHANNELS) / 10
    inputs = [u, delta, a, torch.randn(1, STEPS, STATES), torch.randn(1, STEPS, STATES), skip]
    peers = {"chunks": partial(whole, compiled(steps)), "eager": partial(whole, steps)}
    return Case("SelectiveScan", inputs, dict(peers))


def linear_recurrence(op: str) -> Case:
    def steps(h: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        results = []
        for gate, step in zip(a, b, strict=True):
            h = gate * h + step
            results.append(h)
        return torch.stack(results), h

    inputs = [torch.rand(STEPS, CHANNELS), torch.randn(STEPS, CHANNELS)]
    return Case(op, inputs, {"chunks": partial(in_chunks, compiled(steps), torch.zeros(CHANNELS))})


def window_attention() -> Case:
    def banded(block: int, fused: bool, q: Tensor, k: Tensor, v: Tensor, sinks: Tensor) -> Tensor:
        """Each block of queries meets the keys of its window, and the sink as a key of zeros."""
        span = WINDOW + block
        k, v = (
            functional.pad(functional.pad(x, (0, 0, WINDOW, 0)).unfold(1, span, block), (0, 1)).mT
            for x in (k, v)
        )
        query = torch.arange(TOKENS).view(-1, block, 1)
        key = query[:, :1] - WINDOW + torch.arange(span)
        mask = torch.where((key >= 0) & (key <= query) & (query - key < WINDOW), 0, -torch.inf)
        sink = sinks.view(-1, 1, 1, 1).expand(-1, *query.shape)
        bias = torch.cat([mask.expand(HEADS, -1, -1, -1), sink], -1)
        q = q.view(HEADS, -1, block, HEAD_WIDTH)
        if fused:
            return functional.scaled_dot_product_attention(q, k, v, bias).flatten(1, 2)
        return ((q @ k.mT / HEAD_WIDTH**0.5 + bias).softmax(-1) @ v).flatten(1, 2)

    inputs = [*torch.randn(3, HEADS, TOKENS, HEAD_WIDTH), torch.randn(HEADS)]
    peers = {
        f"{'sdpa' if fused else 'matmuls'} by {block}": compiled(partial(banded, block, fused))
        for block in (64, 256)
        for fused in (False, True)
    }
    return Case("WindowAttention", inputs, peers, attributes={"window": WINDOW})


def paged_attention(batch: int, queries: int) -> Case:
    def attend(form: str, q: Tensor, k: Tensor, v: Tensor, table: Tensor, sizes: Tensor) -> Tensor:
        k, v = (x[table].flatten(1, 2).transpose(1, 2) for x in (k, v))
        if form == "causal":
            return functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        mask = (torch.arange(TOKENS) < sizes[:, None])[:, None, None]
        if form == "sdpa":
            return functional.scaled_dot_product_attention(q, k, v, mask)
        weights = torch.where(mask[:, 0], (q * k).sum(-1) / HEAD_WIDTH**0.5, -torch.inf).softmax(-1)
        return (weights[..., None] * v).sum(2, keepdim=True)

    pages = batch * TOKENS // PAGE
    inputs = [
        torch.randn(batch, HEADS, queries, HEAD_WIDTH),
        *torch.randn(2, pages, PAGE, HEADS, HEAD_WIDTH),
        torch.randperm(pages, dtype=torch.int32).view(batch, -1),
        torch.full((batch,), TOKENS, dtype=torch.int32),
    ]
    forms = ["sdpa", "sums"] if queries == 1 else ["causal"]
    peers = {form: compiled(partial(attend, form)) for form in forms}
    return Case("PagedAttention", inputs, peers, least_bytes=2 * inputs[1].nbytes * (batch > 1))


def int4_swiglu(rows: int) -> Case:
    def swiglu(by_sums: bool, x: Tensor, *weights: Tensor) -> Tensor:
        def project(levels: Tensor, scales: Tensor) -> Tensor:
            pairs = torch.stack([levels & 15, levels >> 4], -1).view(HIDDEN, -1, 32)
            matrix = ((pairs.float() - 8) * scales[..., None]).flatten(1)
            return (x[:, None] * matrix).sum(-1) if by_sums else functional.linear(x, matrix)

        return functional.silu(project(*weights[:2])) * project(*weights[2:])

    weights = []
    for _ in range(2):
        weights += [torch.randint(256, (HIDDEN, WIDTH // 2), dtype=torch.uint8)]
        weights += [torch.rand(HIDDEN, WIDTH // 32) / 100]
    peers = {"decode and linear": compiled(partial(swiglu, False), *weights)}
    if rows == 1:
        peers["sums"] = compiled(partial(swiglu, True), *weights, freezing=False)
    return Case("Int4SwiGlu", [torch.randn(rows, WIDTH)], peers, weights)


def mixture_of_experts(rows: int) -> Case:
    def swiglu(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
        return (functional.silu(x @ gate) * (x @ up)) @ down

    router = torch.randn(WIDTH, EXPERTS) / WIDTH**0.5
    gate, up = torch.randn(2, EXPERTS, WIDTH, HIDDEN) / WIDTH**0.5
    down = torch.randn(EXPERTS, HIDDEN, WIDTH) / HIDDEN**0.5

    def by_experts(expert: Definition, x: Tensor) -> Tensor:
        top, chosen = (x @ router).topk(CHOSEN)
        shares, y = top.softmax(-1), torch.zeros_like(x)
        for which in chosen.unique():
            token, rank = torch.where(chosen == which)
            out = expert(x[token], gate[which], up[which], down[which])
            y.index_add_(0, token, out * shares[token, rank, None])
        return y

    def by_sums(x: Tensor, router: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
        top, chosen = (x @ router).topk(CHOSEN)
        return (
            swiglu(x, gate[chosen[0]], up[chosen[0]], down[chosen[0]])[:, 0].T @ top.softmax(-1).T
        ).T

    x, weights = torch.randn(rows, WIDTH), [router, gate, up, down]
    peers: dict[str, Definition] = {
        "loop": partial(by_experts, torch.compile(swiglu, dynamic=True))
    }
    if rows == 1:
        peers["gather"] = compiled(by_sums, *weights)
    used = len((x @ router).topk(CHOSEN)[1].unique())
    return Case("MixtureOfExperts", [x], peers, weights, {"k": CHOSEN}, 3 * used * gate[0].nbytes)


CASES: dict[str, Callable[[], Case]] = {
    "selective scan": selective_scan,
    "linear recurrence": partial(linear_recurrence, "LinearRecurrence"),
    "linear recurrence, own schedule": partial(linear_recurrence, "TiledLinearRecurrence"),
    "window attention": window_attention,
    "paged attention, 1 query": partial(paged_attention, 1, 1),
    "paged attention, 8 sequences": partial(paged_attention, 8, 1),
    "paged attention, prefill": partial(paged_attention, 1, TOKENS),
    "int4 swiglu, 1 row": partial(int4_swiglu, 1),
    "int4 swiglu, 64 rows": partial(int4_swiglu, 64),
    "experts, 1 row": partial(mixture_of_experts, 1),
    "experts, 64 rows": partial(mixture_of_experts, 64),
}


def save(case: Case, path: Path) -> Path:
    helper = onnx.helper
    inputs = [
        helper.make_tensor_value_info(
            f"x{i}", helper.np_dtype_to_tensor_dtype(x.numpy().dtype), x.shape
        )
        for i, x in enumerate(case.inputs)
    ]
    weights = [onnx.numpy_helper.from_array(w.numpy(), f"w{i}") for i, w in enumerate(case.weights)]
    names = [each.name for each in inputs] + [each.name for each in weights]
    node = helper.make_node(case.op, names, ["y"], domain="example", **case.attributes)
    graph = helper.make_graph(
        [node], "g", inputs, [helper.make_empty_tensor_value_info("y")], weights
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("example", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), path)
    return path


def measure(build: Path, make: Callable[[], Case], scratch: Path) -> Iterator[str]:
    library = None
    for threads in (1, 2):
        # Inductor compiles for a number of threads.
        torch.compiler.reset()
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        case = make()
        plugin = ("--plugin", str(build / "examples/libexample_ops.so"))
        library = library or Compiled.build(
            build / "bin/fusewright", save(case, scratch / "model.onnx"), scratch, *plugin
        )
        calls = {name: partial(peer, *case.inputs) for name, peer in case.peers.items()}
        expected = [call().numpy() for call in calls.values()]
        y = np.empty(expected[0].shape, np.float32)
        own: dict[str, Call] = {
            "ours": library.bind(threads, [], [*map(Tensor.numpy, case.inputs), y])
        }
        own["ours"]()
        for each in expected:
            np.testing.assert_allclose(y, each, rtol=1e-4, atol=1e-4 * np.abs(each).mean())
        reads = readers(scratch, threads) if case.least_bytes else {}
        times = race(own | reads, calls, threads, lambda: None)
        median = {name: statistics.median(each) for name, each in times.items()}
        ours, best = median["ours"], min(calls, key=median.__getitem__)
        line = f"{threads} threads: {median[best] / ours:.2f}"
        line += f" (ours {ours / 1000:.2f} ms, {best} {median[best] / 1000:.2f} ms)"
        if reads:
            floor = case.least_bytes / BYTES * min(median[name] for name in reads)
            line += f"; {floor / ours:.0%} of the bandwidth"
        yield line


def main() -> None:
    restart_with(FAIR_MEMORY)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--only", default="", help="a part of the names of the cases to run")
    arguments = parser.parse_args()
    for name, make in CASES.items():
        if arguments.only in name:
            with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
                for line in measure(arguments.build, make, Path(scratch)):
                    print(f"{name}, {line}", flush=True)


if __name__ == "__main__":
    main()
