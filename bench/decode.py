"""Race SmolLM2-135M against ONNX Runtime and llama.cpp, a token at a time and on a prompt.

We and ONNX Runtime run the files that ONNX Runtime GenAI's builder writes. As in GenAI itself, ONNX
Runtime is given one buffer for each past and its present, so no contender copies its cache.
llama.cpp runs with its flash attention and without, and the faster counts.
"""

import argparse
import ctypes
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from compiled import Compiled
from gemv import BYTES, fastest_reader
from llama_cpp_peer import FORMATS, LlamaCpp, write_gguf
from timing import Call, race

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HEADS, WIDTH, VOCABULARY = 3, 64, 49152
PROMPT, CACHED = 512, (128, 2048)
ROOM = max(CACHED) + 1
TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, (1, ROOM))

Ids = NDArray[np.int64]
Step = Callable[[int, Ids], NDArray[Any]]
"""Gives the logits of tokens that follow so many cached ones."""


def build(precision: str, models: Path) -> Path:
    folder = models / f"smollm2-{precision}"
    if not (folder / "model.onnx").exists():
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", MODEL]
        command += ["-o", str(folder), "-c", str(folder / "cache"), "-p", precision, "-e", "cpu"]
        subprocess.run([*command, "--extra_options", "hf_token=false"], check=True)
    return folder / "model.onnx"


def ours(compiled: Compiled, threads: int) -> Step:
    logits = np.zeros((PROMPT, VOCABULARY), np.float32)
    mask = np.ones(ROOM, np.int64)

    def step(cached: int, ids: Ids) -> NDArray[Any]:
        compiled.check(compiled.library.m_cut_state(compiled.context, ctypes.c_int64(cached)))
        compiled.bind(threads, [1, ids.size, cached + ids.size], [ids, mask, logits])()
        return logits[: ids.size]

    return step


def onnx_runtime(model: Path, threads: int) -> Step:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    for port in session.get_inputs()[2:]:
        cache = np.zeros((1, HEADS, ROOM, WIDTH), np.float32)
        value = onnxruntime.OrtValue.ortvalue_from_numpy(cache)
        binding.bind_ortvalue_input(port.name, value)
        binding.bind_ortvalue_output(port.name.replace("past_key_values", "present"), value)
    logits = np.zeros((PROMPT, VOCABULARY), np.float32)

    def step(cached: int, ids: Ids) -> NDArray[Any]:
        binding.bind_cpu_input("input_ids", ids)
        binding.bind_cpu_input("attention_mask", np.ones((1, cached + ids.size), np.int64))
        shape = (1, ids.size, VOCABULARY)
        binding.bind_output("logits", "cpu", 0, np.float32, shape, logits.ctypes.data)
        session.run_with_iobinding(binding)
        return logits[: ids.size]

    return step


def greedy(step: Step) -> tuple[list[int], NDArray[Any]]:
    """The 64 tokens that follow a prompt, and the logits of that prompt."""
    logits = step(0, TOKENS[:, :16]).copy()
    tokens = [int(logits[-1].argmax())]
    while len(tokens) < 64:
        tokens.append(int(step(15 + len(tokens), np.array([tokens[-1:]]))[-1].argmax()))
    return tokens, logits


def compare(steps: dict[str, Step], exact: tuple[list[int], NDArray[Any]]) -> None:
    for name, step in steps.items():
        tokens, logits = greedy(step)
        error = np.linalg.norm(logits - exact[1]) / np.linalg.norm(exact[1])
        same = next((i for i, token in enumerate(tokens) if token != exact[0][i]), len(tokens))
        print(f"  {name}: {same} of 64 tokens as in f32; error {error:.2e}")


def time_steps(
    steps: dict[str, Step], read: Call, cached: int, count: int, threads: int
) -> dict[str, float]:
    """The median microseconds of each step, and of `read`."""
    for step in steps.values():
        for first in range(0, cached, PROMPT):
            step(first, TOKENS[:, first : min(first + PROMPT, cached)])
    calls = {name: partial(step, cached, TOKENS[:, :count]) for name, step in steps.items()}
    own: dict[str, Call] = {"ours": calls.pop("ours"), "read": read}
    times = race(own, calls, threads, lambda: None)
    return {name: statistics.median(each) for name, each in times.items()}


def measure(
    fusewright: Path, model: Path, exact: tuple[list[int], NDArray[Any]], scratch: Path
) -> None:
    compiled = Compiled.build(fusewright, model, scratch, "--state", "past_key_values.*=present.*")
    gguf = write_gguf(MODEL, model.parent.name.split("-")[-1], scratch / "model.gguf")
    # It holds each matrix once, and so has the fewest bytes that a step can read.
    weights = gguf.stat().st_size
    for threads in (1, 2):
        steps = {"ours": ours(compiled, threads), "ONNX Runtime": onnx_runtime(model, threads)}
        steps["llama.cpp"] = LlamaCpp(gguf, threads, ROOM, PROMPT, flash=False)
        steps["flash"] = LlamaCpp(gguf, threads, ROOM, PROMPT, flash=True)
        if threads == 1:
            compare(steps, exact)
        read = fastest_reader(scratch, threads)
        for cached, count in [(cached, 1) for cached in CACHED] + [(0, PROMPT)]:
            median = time_steps(steps, read, cached, count, threads)
            median["llama.cpp"] = min(median["llama.cpp"], median.pop("flash"))
            reading = median.pop("read")
            print(f"  {count} after {cached}, {threads} threads")
            for name, time in median.items():
                floor = (weights + 60 * HEADS * cached * WIDTH * 4) / BYTES * reading
                line = f"    {name:<14}{time / 1000:8.1f} ms{time / median['ours']:6.2f}"
                print(line + f"{floor / time:6.0%} of the bandwidth" * (count == 1), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fusewright", type=Path)
    parser.add_argument("folder", type=Path, help="where the models are kept")
    parser.add_argument("--precisions", nargs="+", choices=FORMATS, default=FORMATS)
    arguments = parser.parse_args()
    exact = greedy(onnx_runtime(build("fp32", arguments.folder), 1))
    for precision in arguments.precisions:
        model = build(precision, arguments.folder)
        print(precision)
        with tempfile.TemporaryDirectory() as scratch:
            measure(arguments.fusewright, model, exact, Path(scratch))


if __name__ == "__main__":
    main()
