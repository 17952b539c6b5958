"""Race quantized models against ONNX Runtime and OpenVINO, each on the same file.

For each model it also prints the size of our weights over that of the model's tensors, and the
errors of ours and of ONNX Runtime's results against an evaluation of the same graph in f64.
"""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from compiled import Compiled
from in_f64 import evaluate_in_f64
from peers import onnx_runtime, open_vino
from quantized_models import Feed, model_file, pictures, text
from timing import race
from work import Work, aligned

MODELS = [
    *(f"minilm-{kind}" for kind in ("int8", "qdq", "f16", "q4", "q4-qdq", "optimized")),
    "resnet50-qdq",
    "mobilenetv2-qdq",
]
# With int4 DequantizeLinear, both peers quantize the activations unasked.
FLAGS = {"minilm-q4-qdq": ["--precision", "int8"]}


def sizes_of(name: str) -> list[tuple[dict[str, int], Feed, tuple[int, ...]]]:
    """The dims, the inputs and the shape of the result."""
    if name.startswith("minilm"):
        return [
            ({"batch_size": b, "sequence_length": n}, text(b, n), (b, n, 384))
            for b, n in ((1, 16), (1, 128), (8, 128))
        ]
    return [({"batch": b}, pictures(b), (b, 1000)) for b in (1, 8)]


def tensor_bytes(path: Path) -> int:
    graph = onnx.load(path).graph
    constants = [a.t for node in graph.node for a in node.attribute if a.HasField("t")]
    return sum(len(t.raw_data) or t.ByteSize() for t in (*graph.initializer, *constants))


def relative_error(got: NDArray[Any], exact: NDArray[Any]) -> float:
    return float(np.linalg.norm(got - exact) / np.linalg.norm(exact))


def print_errors(work: Work, compiled: Compiled) -> None:
    exact = evaluate_in_f64(work.model, work.inputs)
    compiled.bind(1, list(work.dims.values()), [*work.inputs.values(), work.out])()
    ours = relative_error(work.out, exact)
    onnx_runtime(work, 1)()
    print(f"  error {ours:.2e}, ONNX Runtime's {relative_error(work.out, exact):.2e}", flush=True)


def speedup(work: Work, compiled: Compiled, threads: int) -> float:
    ours = compiled.bind(threads, list(work.dims.values()), [*work.inputs.values(), work.out])
    peers = {"ONNX Runtime": onnx_runtime(work, threads)}
    try:
        peers["OpenVINO"] = open_vino(work, threads)
    except RuntimeError as error:
        print(f"  OpenVINO cannot run it: {str(error).strip().splitlines()[-1]}")
    times = race({"ours": ours}, peers, threads, work.refresh)
    medians = {name: statistics.median(values) for name, values in times.items()}
    ratio = min(medians[name] for name in peers) / medians["ours"]
    listed = ", ".join(f"{name} {time / 1000:.2f} ms" for name, time in medians.items())
    print(f"  {work.name}, {threads} threads: {ratio:.2f} ({listed})", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fusewright", type=Path)
    parser.add_argument("folder", type=Path, help="where the models are kept")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    arguments = parser.parse_args()

    ratios: dict[int, list[float]] = {threads: [] for threads in arguments.threads}
    for name in arguments.models:
        path = model_file(name, arguments.folder)
        with tempfile.TemporaryDirectory() as scratch:
            compiled = Compiled.build(
                arguments.fusewright, path, Path(scratch), *FLAGS.get(name, [])
            )
            size = Path(scratch, "m.weights").stat().st_size / tensor_bytes(path)
            print(f"{name}: weights {size:.3f} times the model's tensors", flush=True)
            for number, (dims, feed, shape) in enumerate(sizes_of(name)):
                inputs = {key: aligned(array) for key, array in feed.items()}
                label = "x".join(map(str, dims.values()))
                work = Work(label, path, lambda: None, inputs, shape, dims)
                if number == 0:
                    print_errors(work, compiled)
                for threads, found in ratios.items():
                    found.append(speedup(work, compiled, threads))
    for threads, found in ratios.items():
        mean = statistics.geometric_mean(found)
        print(f"{threads} threads: geometric mean {mean:.2f}, worst {min(found):.2f}")


if __name__ == "__main__":
    main()
