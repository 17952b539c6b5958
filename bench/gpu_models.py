"""Take MiniLM, ResNet-18, DistilGPT-2 and DLRM, in f32 and f16, through the GPU back end.

Each is exported by PyTorch with random weights, compiled, and compared with ONNX Runtime. With a
GPU it is then timed beside torch.compile with CUDA graphs. Without one it runs on the emulator, at
small sizes. The exit status is 0 only if every result matches.
"""

import argparse
import ctypes
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

sys.path += [str(Path(__file__).parent.parent / name) for name in ("examples", "tools/gpu_bundle")]
from compiled import Compiled
from make_dlrm import DENSE_FEATURES, FULL_ROWS
from networks import NETWORKS

DTYPES = {"f32": torch.float32, "f16": torch.float16}
# The norm of the error over that of the result. ONNX Runtime computes an f16 model mostly in f32.
TOLERANCES = {"f32": 2e-5, "f16": 1e-2}


class Dlrm(torch.nn.Module):  # type: ignore[misc]
    sizes = ((128,), (2048,))
    small = (40,)

    def __init__(self) -> None:
        super().__init__()
        self.tables = torch.nn.ModuleList(torch.nn.Embedding(rows, 64) for rows in FULL_ROWS)
        for table in self.tables:
            torch.nn.init.normal_(table.weight, std=0.25)
        self.register_buffer("pairs", torch.tril_indices(27, 27, -1))
        self.bottom = self.mlp(DENSE_FEATURES, 64, torch.nn.ReLU())
        self.top = self.mlp(64 + self.pairs.shape[1], 1, torch.nn.Sigmoid())

    @staticmethod
    def mlp(inputs: int, outputs: int, last: Any) -> Any:
        linear, relu = torch.nn.Linear, torch.nn.ReLU
        layers = linear(inputs, 512), relu(), linear(512, 256), relu(), linear(256, outputs)
        return torch.nn.Sequential(*layers, last)

    def forward(self, dense: Any, ids: Any) -> Any:
        x = self.bottom(dense)
        rows = [table(ids[k]) for k, table in enumerate(self.tables)]
        vectors = torch.cat([x, *rows], 1).view(x.shape[0], -1, 64)
        dots = torch.bmm(vectors, vectors.transpose(1, 2))
        return self.top(torch.cat([x, dots[:, self.pairs[0], self.pairs[1]]], 1))

    @staticmethod
    def inputs(batch: int) -> list[Any]:
        ids = torch.stack([torch.randint(rows, (batch,)) for rows in FULL_ROWS])
        return [torch.rand(batch, DENSE_FEATURES), ids]


MODELS = NETWORKS | {"dlrm": Dlrm}
# The axes of each input that are free, by the names of the sizes.
AXES: dict[str, list[dict[int, str]]] = {
    "minilm": [{0: "batch", 1: "length"}] * 2,
    "resnet18": [{0: "batch", 2: "side", 3: "side"}],
    "distilgpt2": [{0: "batch", 1: "length"}],
    "dlrm": [{0: "batch"}, {1: "batch"}],
}


@dataclass
class Case:
    """A model in one type, at one size."""

    name: str
    dtype: str
    size: tuple[int, ...]
    folder: Path

    def __str__(self) -> str:
        return f"{self.name} {self.dtype} {'x'.join(map(str, self.size))}"

    @property
    def path(self) -> Path:
        return self.folder / f"{self.name}-{self.dtype}.onnx"

    @property
    def dims(self) -> list[str]:
        names = dict.fromkeys(name for axes in AXES[self.name] for name in axes.values())
        return [f"--dim={name}={size}" for name, size in zip(names, self.size, strict=True)]

    def module(self) -> Any:
        torch.manual_seed(0)
        return MODELS[self.name]().eval().to(DTYPES[self.dtype]).requires_grad_(False)

    def inputs(self, size: tuple[int, ...] | None = None) -> list[Any]:
        torch.manual_seed(1)
        made = MODELS[self.name].inputs(*(size or self.size))
        return [x.to(DTYPES[self.dtype]) if x.is_floating_point() else x for x in made]

    def export(self) -> None:
        if self.path.exists():
            return
        example = self.inputs((3, *MODELS[self.name].sizes[0][1:]))
        torch.onnx.export(
            self.module(),
            tuple(example),
            self.path,
            input_names=[f"x{i}" for i in range(len(example))],
            dynamic_shapes=tuple(AXES[self.name]),
            opset_version=20,
            verbose=False,
        )

    def expected(self) -> Any:
        session = onnxruntime.InferenceSession(self.path, providers=["CPUExecutionProvider"])
        return session.run(None, {f"x{i}": x.numpy() for i, x in enumerate(self.inputs())})[0]


def error_of(got: Any, expected: Any) -> float:
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def emulate(case: Case, options: argparse.Namespace) -> dict[str, float]:
    case.export()
    command = [str(options.fusewright), "run", str(case.path), f"--target={options.target}"]
    for i, x in enumerate(case.inputs()):
        np.save(case.folder / f"x{i}.npy", x.numpy())
        command.append(f"--input=x{i}={case.folder}/x{i}.npy")
    subprocess.run([*command, f"--output-dir={case.folder}"], check=True)
    return {"error": error_of(np.load(case.folder / "output_0.npy"), case.expected())}


def race(contenders: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The median microseconds from a call to the end of its work. Contenders take turns."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(10):
        for name, work in contenders.items():
            for _ in range(30):
                start = time.perf_counter()
                work()
                torch.cuda.synchronize()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each[30:]) * 1e6 for name, each in times.items()}


def inductor(case: Case, turn: Any) -> Callable[[], object]:
    """The compiled model in one CUDA graph, so that no Python is timed."""
    module, inputs = case.module().cuda(), [x.cuda() for x in case.inputs()]
    if inputs[0].ndim == 4:
        module = module.to(memory_format=torch.channels_last)
    compiled = torch.compile(module, dynamic=False, options={"freezing": True})
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        # cuDNN times its algorithms in the first call, so that needs the GPU to itself.
        with turn:
            module(*inputs)
        for _ in range(3):
            compiled(*inputs)
        with torch.cuda.graph(graph):
            result = compiled(*inputs)
    return lambda keep=(compiled, inputs, result): graph.replay()  # type: ignore[misc]


def measure(case: Case, options: argparse.Namespace, ready: Any, turn: Any) -> dict[str, float]:
    """Runs in a process of its own. Cases compile side by side, and are then timed one by one."""
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    try:
        library = case.folder / str(case).replace(" ", "-")
        flags = (f"--target={options.target}", *case.dims)
        Compiled.link(options.fusewright, case.path, library, *flags)
        model, expected = Compiled(library, on_gpu=True), case.expected()
        buffers = [x.cuda() for x in case.inputs()]
        buffers.append(torch.full(expected.shape, torch.nan, dtype=DTYPES[case.dtype]).cuda())
        addresses = [ctypes.c_void_p(buffer.data_ptr()) for buffer in buffers]
        contenders = {"ours": lambda: model.check(model.library.m_run(model.context, *addresses))}
        peers = {} if options.no_race else {"torch": inductor(case, turn)}
    finally:
        ready.wait()
    with turn:
        times = race(contenders | peers)
        return {"error": error_of(buffers[-1].cpu().numpy(), expected), **times}


def measure_all(cases: list[Case], options: argparse.Namespace) -> Iterator[dict[str, float]]:
    context, jobs = multiprocessing.get_context("spawn"), 2 * (os.cpu_count() or 1)
    with context.Manager() as manager, ProcessPoolExecutor(jobs, context) as pool:
        list(pool.map(Case.export, {case.path: case for case in cases}.values()))
        for first in range(0, len(cases), jobs):
            some = cases[first : first + jobs]
            shared = manager.Barrier(len(some)), manager.Lock()
            yield from [
                f.result() for f in [pool.submit(measure, c, options, *shared) for c in some]
            ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fusewright", type=Path)
    parser.add_argument("folder", type=Path, help="for the exported models, which are kept")
    parser.add_argument("--target", help="default: this machine's GPU, or else the emulator")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument("--no-race", action="store_true", help="leave torch.compile out")
    arguments = parser.parse_args()
    if not arguments.target and torch.cuda.is_available():
        device = torch.cuda.get_device_properties(0)
        arguments.target = f"cuda:sm_{device.major}{device.minor}"
        if torch.version.hip:
            arguments.target = "rocm:" + device.gcnArchName.split(":")[0]
    arguments.target = arguments.target or "gpu-emulator"
    emulated = arguments.target.startswith("gpu-emulator")

    arguments.folder.mkdir(parents=True, exist_ok=True)
    cases = [
        Case(name, dtype, size, arguments.folder)
        for name in arguments.models
        for dtype in arguments.dtypes
        for size in ([MODELS[name].small] if emulated else MODELS[name].sizes)
    ]
    results = (
        (emulate(case, arguments) for case in cases) if emulated else measure_all(cases, arguments)
    )
    failures = 0
    print(arguments.target)
    for case, result in zip(cases, results, strict=True):
        matches = result["error"] <= TOLERANCES[case.dtype]
        failures += not matches
        print(json.dumps({"case": str(case), "matches": matches, **result}), flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
