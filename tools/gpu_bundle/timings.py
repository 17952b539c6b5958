"""Times the kernels beside their peers. Contenders take turns, and each figure is a median."""

import array
import functools
import random
import statistics
from collections.abc import Callable, Iterator
from ctypes import byref, c_float, c_int32, c_int64, c_void_p

import torch_peers
from device import Device, GpuError, first_library
from graphs import Graphs
from kernels import SIZES, Launchers, Segment, active_rows, encode, mask_of

Contenders = dict[str, Callable[[], object]]
ROUNDS = 7
BATCH_SECONDS = 0.02


def race(device: Device, title: str, contenders: Contenders) -> Iterator[str]:
    """The lines of a table. The first contender is ours."""
    repeats = {}
    for name, work in contenders.items():
        device.seconds(work, 1)
        repeats[name] = max(1, int(BATCH_SECONDS / device.seconds(work, 1)))
    rounds = [
        {name: device.seconds(work, repeats[name]) for name, work in contenders.items()}
        for _ in range(ROUNDS)
    ]
    medians = {name: statistics.median(each[name] for each in rounds) for name in contenders}
    ours = next(iter(medians.values()))
    yield from ("", f"| {title} | us | times as long as the first |", "|---|---|---|")
    for name, seconds in medians.items():
        yield f"| {name} | {seconds * 1e6:.1f} | {seconds / ours:.2f} |"
    device.free_all()


def cublas_product(dtype: str, a: int, b: int, c: int, side: int) -> Callable[[], None] | None:
    """A dense product that sums in f32. cuBLAS does not use TF32 unless it is asked to."""
    names = [f"libcublas.so{version}" for version in ("", ".13", ".12", ".11")]
    cublas = first_library([*names, "/usr/local/cuda/lib64/libcublas.so"])
    handle = c_void_p()
    if cublas is None or cublas.cublasCreate_v2(byref(handle)) != 0:
        return None
    kind = {"f32": 0, "f16": 2, "bf16": 14}[dtype]
    compute_32f, default_algorithm = 68, -1
    one, zero = c_float(1), c_float(0)
    # It is column-major, so the factors change places.
    arguments = (
        *(handle, 0, 0, side, side, side, byref(one)),
        *(c_void_p(b), kind, side, c_void_p(a), kind, side, byref(zero)),
        *(c_void_p(c), kind, side, compute_32f, default_algorithm),
    )

    def multiply() -> None:
        if code := cublas.cublasGemmEx(*arguments):
            raise GpuError(f"cublasGemmEx failed with code {code}")

    return multiply


def time_matmul(device: Device, launchers: Launchers, dtype: str, side: int) -> Iterator[str]:
    data = encode([random.uniform(-1, 1) for _ in range(side * 16)], dtype) * (side // 16)
    a, b, c = device.upload(data), device.upload(data), device.allocate(side * side * SIZES[dtype])
    mask = device.upload(mask_of(active_rows(side, (2, 4))))
    arguments = [*map(c_void_p, (a, b, c, mask)), *[c_int32(side)] * 3]
    launch = launchers.launcher(f"matmul_{dtype}", 2, 4)
    contenders: Contenders = {"SparseFlow 2:4": lambda: launch(arguments)}
    if device.is_cuda and (dense := cublas_product(dtype, a, b, c, side)):
        contenders["cuBLAS, dense"] = dense
    if torch := torch_peers.torch_with_a_gpu():
        torch.backends.cuda.matmul.allow_tf32 = False
        kind = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}[dtype]
        x, y, z = (torch.rand(side, side, device="cuda", dtype=kind) * 2 - 1 for _ in range(3))
        contenders["PyTorch, dense"] = lambda: torch.mm(x, y, out=z)
    return race(device, f"Product of {side} cubed, {dtype}", contenders)


def time_gather_concat(
    device: Device, launchers: Launchers, graphs: Graphs, elements: int
) -> Iterator[str]:
    """Two f32 tables, each ten times the size of what is read from it."""
    width = 128
    batch = elements // (2 * width)
    rows = 10 * batch
    tables = [device.allocate(rows * width * 4) for _ in range(2)]
    chosen = [array.array("q", random.choices(range(rows), k=batch)) for _ in tables]
    ids = [device.upload(each.tobytes()) for each in chosen]
    size = batch * 2 * width * 4
    out = device.allocate(size)
    segments = [Segment(tables[i], ids[i], rows, width, 1) for i in range(2)]
    arguments = [*segments, c_void_p(out), c_int64(batch), c_void_p()]
    launch = launchers.launcher("gather_concat_2_f32")
    contenders: Contenders = {
        "SparseFlow": lambda: launch(arguments),
        "a device copy of as many bytes": functools.partial(device.copy, out, tables[0], size),
    }
    dims = {"batch": batch, "rows": rows}
    for name in ("fused", "unfused"):
        contenders[f"compiled graph, {name}"] = graphs.runner(name, dims, [*tables, *ids, out])
    if torch := torch_peers.torch_with_a_gpu():
        pairs = [
            (torch.empty(rows, width, device="cuda"), torch.tensor(each.tolist(), device="cuda"))
            for each in chosen
        ]
        contenders["PyTorch"] = lambda: torch.cat([t.index_select(0, i) for t, i in pairs], 1)
    return race(device, f"Gather-concat of {batch * 2 * width} elements", contenders)


def part_of(name: str) -> str:
    kind = name.split("_")[1]
    return {"fused": "gemm", "causal": "attention"}.get(kind, kind)


def time_graph(graphs: Graphs, name: str) -> Iterator[str]:
    """A case whose name is time_KIND_DTYPE_SIZE."""
    _, kind, dtype, size = name.split("_")
    device, case = graphs.device, graphs.cases[name]
    buffers = [device.upload(graphs.contents(tensor)) for tensor in case["inputs"]]
    buffers += [device.allocate(tensor["bytes"]) for tensor in case["outputs"]]
    torch = torch_peers.torch_with_a_gpu()
    if torch is None:
        contenders: Contenders = {"Fusewright": graphs.runner(name, {}, buffers)}
        if kind == "gemm" and (
            dense := cublas_product(dtype, buffers[0], buffers[1], buffers[2], int(size))
        ):
            contenders["cuBLAS"] = dense
        return race(device, f"{kind}, {dtype}, {size}", contenders)

    # A product can be shorter than a launch from Python, so each side is a graph of several.
    stream = torch.cuda.Stream()
    calls = 10 if part_of(name) in ("gemm", "attention") else 1
    ours = graphs.runner(name, {}, buffers, stream.cuda_stream if calls > 1 else 0)
    contenders = {
        "Fusewright": torch_peers.captured(torch, ours, stream, calls) if calls > 1 else ours
    }
    for peer, work in torch_peers.for_case(torch, kind, dtype, int(size)).items():
        contenders[peer] = torch_peers.captured(torch, work, stream, calls)
    return race(device, f"{kind}, {dtype}, {size}, {calls} at a time", contenders)
