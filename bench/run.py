"""Measure Fusewright beside its peers, on 1 and 2 threads. Above a ratio of 1 we are faster.

Every contender's result is checked first, writes into memory that it has touched before, and gets
other ids on each call.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from compiled import Compiled
from make_dlrm import DENSE_FEATURES, FULL_ROWS, Builder
from timing import Call, print_header, print_memory, print_ratio, race

THREADS = (1, 2)
# So many sets of ids that their rows do not fit in any cache.
ID_SETS = 64

Feed = dict[str, NDArray[Any]]
random = np.random.default_rng(0)


def aligned(shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Zeros that start on a cache line, as PyTorch's and ONNX Runtime's tensors do."""
    count = int(np.prod(shape))
    spare = np.zeros(count + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:count].reshape(shape)


def cycle(calls: list[Callable[[], object]]) -> Call:
    return lambda number: calls[number % len(calls)]()


def ours(model: Compiled, threads: int, feeds: list[Feed], out: NDArray[Any]) -> Call:
    model.set_threads(threads)
    return cycle([model.bind(len(out), [*feed.values(), out]) for feed in feeds])


def onnx_runtime(model: Path, threads: int, feeds: list[Feed], out: NDArray[Any]) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def bind(feed: Feed) -> Callable[[], object]:
        binding = session.io_binding()
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        name = session.get_outputs()[0].name
        binding.bind_output(name, "cpu", 0, out.dtype, out.shape, out.ctypes.data)
        return lambda: session.run_with_iobinding(binding)

    return cycle([bind(feed) for feed in feeds])


def torch_compile(
    tables: list[NDArray[Any]], threads: int, feeds: list[Feed], out: NDArray[Any]
) -> Call:
    import torch  # noqa: PLC0415 - it takes seconds, and only this case needs it

    torch.set_num_threads(threads)
    torch.compiler.reset()
    weights = [torch.tensor(table) for table in tables]
    ids = [torch.from_numpy(feed["ids"]) for feed in feeds]

    def eager(rows: Any) -> Any:
        return torch.cat([torch.embedding(w, rows[k]) for k, w in enumerate(weights)], 1)

    lookup = torch.compile(eager, dynamic=False)

    def call(number: int) -> None:
        result = lookup(ids[number % len(ids)])
        # Only the call that is checked pays for a copy.
        if number == 0:
            out[...] = result.numpy()

    return call


def compare(work: str, threads: int, contenders: dict[str, Call], out: NDArray[Any]) -> None:
    results = []
    for call in contenders.values():
        out.fill(np.nan)
        call(0)
        results.append(out.copy())
        np.testing.assert_allclose(results[-1], results[0], rtol=1e-4, atol=1e-5, equal_nan=False)
    times = race(contenders)
    for peer in list(times)[1:]:
        print_ratio(work, threads, peer, times[peer], times["ours"])


def draw_ids(rows: list[int], batch: int) -> NDArray[np.int64]:
    return np.stack([random.integers(count, size=batch) for count in rows])


def widest_openblas_core() -> str:
    """OpenBLAS falls back to SSE on a CPU that is newer than it is, which would flatter us."""
    flags = Path("/proc/cpuinfo").read_text().split()
    return "SkylakeX" if "avx512vl" in flags else "Haswell" if "avx2" in flags else "Nehalem"


def masked_matmul(arguments: argparse.Namespace, _: Path) -> None:
    environment = os.environ | {"OPENBLAS_CORETYPE": widest_openblas_core()}
    environment.pop("OPENBLAS_L2_SIZE", None)
    command = [
        arguments.build / "bench/kernel_benchmarks",
        "--benchmark_enable_random_interleaving=true",
        "--benchmark_format=json",
    ]
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    times: dict[str, list[float]] = {}
    for run in json.loads(output)["benchmarks"]:
        if run.get("error_occurred"):
            raise RuntimeError(run["error_message"])
        if run["run_type"] == "iteration":
            name = "/".join(run["name"].split("/")[:2])
            times.setdefault(name, []).append(run["real_time"])
    for threads in THREADS:
        pair = times[f"openblas_dense/{threads}"], times[f"masked_2_4/{threads}"]
        print_ratio("2:4 masked matmul, f32, 1024 cubed", threads, "OpenBLAS, dense", *pair)


def gather_concat(arguments: argparse.Namespace, scratch: Path) -> None:
    rows, width, batch = [100_000] * 26, 64, 2048
    b = Builder()
    b.node("Concat", b.lookups(rows, width), "joined", axis=1)
    path = scratch / "lookups.onnx"
    ids = helper.make_tensor_value_info("ids", TensorProto.INT64, [len(rows), "batch"])
    result = helper.make_tensor_value_info("out", TensorProto.FLOAT, ["batch", len(rows) * width])
    onnx.save(b.model([ids], result), path)
    tables = [numpy_helper.to_array(w) for w in b.weights if w.name.startswith("table")]

    model = Compiled(arguments.build / "bin/fusewright", path, scratch)
    feeds: list[Feed] = [{"ids": draw_ids(rows, batch)} for _ in range(ID_SETS)]
    out = aligned((batch, len(rows) * width))
    for threads in THREADS:
        contenders = {
            "ours": ours(model, threads, feeds, out),
            "ONNX Runtime": onnx_runtime(path, threads, feeds, out),
            "torch.compile": torch_compile(tables, threads, feeds, out),
        }
        compare("gather-concat, 26 x [100000, 64], batch 2048", threads, contenders, out)


# The tables, the rows and the width of each, and the shape of its ids.
FUSION_CASES = {
    "2 gathers, 10K elements": (2, 100_000, 64, (80,)),
    "4 gathers, 100K elements": (4, 100_000, 64, (400,)),
    "8 gathers, 1M elements": (8, 100_000, 64, (2000,)),
    "12 gathers, 10M elements": (12, 100_000, 64, (13_000,)),
    "12 heads of [32, 128, 64]": (12, 50_000, 64, (32, 128)),
    "3 tables into [64, 512, 2304]": (3, 30_000, 768, (64, 512)),
    "4 codebooks of width 16 on [8, 256, 256]": (4, 1024, 16, (8, 256, 256)),
}


def save_lookups(path: Path, tables: int, rows: int, width: int, shape: tuple[int, ...]) -> None:
    """Each table has ids of its own, so that the unfused graph need not slice them."""
    b = Builder()
    dims: list[int | str] = ["batch", *shape[1:]]
    ids = [helper.make_tensor_value_info(f"ids{i}", TensorProto.INT64, dims) for i in range(tables)]
    lookups = [
        b.node("Gather", [b.normal(f"table{i}", (rows, width), 1), f"ids{i}"], f"lookup{i}")
        for i in range(tables)
    ]
    b.node("Concat", lookups, "joined", axis=-1)
    result = helper.make_tensor_value_info("out", TensorProto.FLOAT, [*dims, tables * width])
    onnx.save(b.model(ids, result), path)


def intermediate_bytes(fusewright: Path, model: Path, batch: int, *flags: str) -> int:
    command = [fusewright, "bench", model, "--dim", f"batch={batch}", "--seconds", "0.01", "--json"]
    output = subprocess.run([*map(str, command), *flags], check=True, stdout=subprocess.PIPE).stdout
    return int(json.loads(output)["intermediate_bytes"])


def fusion(arguments: argparse.Namespace, scratch: Path) -> None:
    """The first peer is our own unfused graph. ONNX Runtime shows how good that one is."""
    fusewright = arguments.build / "bin/fusewright"
    variants: dict[str, list[str]] = {"ours": [], "unfused": ["--no-fusion"]}
    for number, (work, (tables, rows, width, shape)) in enumerate(FUSION_CASES.items()):
        path = scratch / f"{number}.onnx"
        save_lookups(path, tables, rows, width, shape)
        out = aligned((*shape, tables * width))
        # Enough sets that the rows of one have left the cache by its next turn.
        feeds: list[Feed] = [
            {f"ids{i}": random.integers(rows, size=shape) for i in range(tables)}
            for _ in range(max(2, (64 << 20) // out.nbytes))
        ]
        models = {
            name: Compiled(fusewright, path, scratch / f"{number}-{name}", *flags)
            for name, flags in variants.items()
        }
        for threads in THREADS:
            calls = {name: ours(model, threads, feeds, out) for name, model in models.items()}
            calls["ONNX Runtime"] = onnx_runtime(path, threads, feeds, out)
            compare(work, threads, calls, out)
        given = out.nbytes + sum(ids.nbytes for ids in feeds[0].values())
        peaks = {
            name: given + intermediate_bytes(fusewright, path, shape[0], *flags)
            for name, flags in variants.items()
        }
        print_memory(peaks["unfused"], peaks["ours"])


def dlrm(arguments: argparse.Namespace, scratch: Path) -> None:
    model = Compiled(arguments.build / "bin/fusewright", arguments.dlrm, scratch)
    for batch in (1, 128, 2048):
        dense = random.random((batch, DENSE_FEATURES), np.float32)
        feeds: list[Feed] = [
            {"dense": dense, "ids": draw_ids(FULL_ROWS, batch)} for _ in range(ID_SETS)
        ]
        out = aligned((batch, 1))
        for threads in THREADS:
            contenders = {
                "ours": ours(model, threads, feeds, out),
                "ONNX Runtime": onnx_runtime(arguments.dlrm, threads, feeds, out),
            }
            compare(f"DLRM, batch {batch}", threads, contenders, out)


CASES = {case.__name__: case for case in (masked_matmul, gather_concat, fusion, dlrm)}

# With these glibc reuses freed memory, so PyTorch's fresh outputs cost it no page faults.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}


def main() -> None:
    if not KEEP_FREED_MEMORY.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | KEEP_FREED_MEMORY)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the build folder")
    parser.add_argument("--dlrm", type=Path, required=True, help="from examples/make_dlrm.py")
    parser.add_argument("--only", choices=CASES, action="append")
    arguments = parser.parse_args()
    print_header()
    for name in arguments.only or CASES:
        with tempfile.TemporaryDirectory(dir=arguments.build) as scratch:
            CASES[name](arguments, Path(scratch).resolve())


if __name__ == "__main__":
    main()
