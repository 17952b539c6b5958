"""Runs ONNX's own node test cases, which the `onnx` package generates, through `fusewright run`.

A case passes, is refused with a message, or fails: by a wrong value, a crash or a time-out. The
exit status is 0 if every case passes, but for those that conformance_refused.txt lists.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from os import cpu_count
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

ELEMENT_TYPES = {
    TensorProto.DataType.Value(name)
    for name in (
        *("UNDEFINED", "BOOL", "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE"),
        *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)),
    )
}
BFLOAT16_RTOL = 2**-6  # as in ONNX's own runner
SECONDS = 300
REFUSED = set((Path(__file__).parent / "conformance_refused.txt").read_text().split())


@dataclass
class Verdict:
    kind: Literal["passed", "refused", "failed"]
    detail: str = ""


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_graphs(attribute.g)


def all_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for graph in all_graphs(model.graph) for node in graph.node]


def is_in_scope(case: TestCase) -> bool:
    """Deterministic inference, by standard ops, on tensors of the types that we have."""
    assert case.model is not None and case.data_sets is not None
    # These expand to a graph whose result is decided by how it rounds near zero.
    if "_small_lo" in case.name and "_expanded" in case.name:
        return False
    model = onnx.shape_inference.infer_shapes(case.model)
    for graph in all_graphs(model.graph):
        for value in (*graph.input, *graph.value_info, *graph.output):
            kind = value.type.WhichOneof("value")
            if (
                kind not in (None, "tensor_type")
                or value.type.tensor_type.elem_type not in ELEMENT_TYPES
            ):
                return False
    feed = dict(
        zip((value.name for value in model.graph.input), case.data_sets[0][0], strict=False)
    )
    return not any(
        node.domain not in ("", "ai.onnx")
        or node.op_type.startswith(("Optional", "Random", "Bernoulli", "Multinomial"))
        or (node.op_type == "Dropout" and any(feed.get(name) for name in node.input[2:]))
        for node in all_nodes(model)
    )


def without_noise(case: TestCase) -> TestCase:
    """NumPy computed the inverse DFTs in f32, which left 2e-7 where the answer is 0.

    That is more than their own tolerance, so they are computed again in f64.
    """
    if not case.name.startswith("test_dft_inverse"):
        return case
    assert case.data_sets is not None
    ((inputs, _),) = case.data_sets
    exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    return replace(case, data_sets=[(inputs, [np.stack([exact.real, exact.imag], -1).astype("f")])])


def cases_in_scope() -> list[TestCase]:
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    return sorted(map(without_noise, filter(is_in_scope, cases)), key=lambda case: case.name)


def as_array(value: Any) -> NDArray[Any]:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def in_f64(case: TestCase) -> TestCase | None:
    """A case of one node with f64 in the place of f32, if the specification allows that."""
    assert case.model is not None and case.data_sets is not None
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    types = [value.type.tensor_type for value in (*model.graph.input, *model.graph.output)]
    singles = [each for each in types if each.elem_type == TensorProto.FLOAT]
    for each in singles:
        each.elem_type = TensorProto.DOUBLE
    if not singles or len(all_nodes(model)) > 1:
        return None
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return None

    def widened(values: Sequence[Any]) -> list[NDArray[Any]]:
        arrays = map(as_array, values)
        return [x.astype(np.float64) if x.dtype == np.float32 else x for x in arrays]

    sets = [(widened(inputs), widened(outputs)) for inputs, outputs in case.data_sets]
    return replace(case, model=model, data_sets=sets)


def difference(got: NDArray[Any], expected: NDArray[Any], case: TestCase) -> str | None:
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"got {got.dtype}{list(got.shape)}, expected {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind in "biu":
        close = got == expected
    else:
        rtol = max(case.rtol, BFLOAT16_RTOL) if expected.dtype.name == "bfloat16" else case.rtol
        wide = (array.astype(np.float64) for array in (got, expected))
        close = np.isclose(next(wide), next(wide), rtol, case.atol, equal_nan=True)
    return None if close.all() else f"got {got[~close][0]}, expected {expected[~close][0]}"


def run_data_set(
    run: Sequence[str], case: TestCase, inputs: Sequence[Any], outputs: Sequence[Any], folder: Path
) -> Verdict:
    assert case.model is not None
    onnx.save(case.model, folder / "model.onnx")
    command = [*run, "model.onnx", "--output-dir", "."]
    for number, (port, value) in enumerate(zip(case.model.graph.input, inputs, strict=True)):
        onnx.save_tensor(numpy_helper.from_array(as_array(value)), folder / f"{number}.pb")
        command += ["--input", f"{port.name}={number}.pb"]
    try:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, timeout=SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return Verdict("failed", f"no answer in {SECONDS} s")
    if done.returncode != 0:
        return Verdict(
            "refused" if done.returncode == 1 else "failed", " ".join(done.stderr.split())
        )
    for number, expected in enumerate(outputs):
        (path,) = folder.glob(f"output_{number}.*")
        got = np.load(path) if path.suffix == ".npy" else as_array(onnx.load_tensor(path))
        if problem := difference(got, as_array(expected), case):
            return Verdict("failed", f"output {number}: {problem}")
    return Verdict("passed")


def run_case(run: Sequence[str], case: TestCase) -> Verdict:
    for inputs, outputs in case.data_sets or ():
        with tempfile.TemporaryDirectory() as folder:
            verdict = run_data_set(run, case, inputs, outputs, Path(folder))
        if verdict.kind != "passed":
            return verdict
    return Verdict("passed")


def run_cases(
    fusewright: Path, cases: Sequence[TestCase], target: str = "host"
) -> Iterator[Verdict]:
    run = [str(fusewright.resolve()), "run", "--target", target]
    with ThreadPoolExecutor(cpu_count()) as pool:
        yield from pool.map(partial(run_case, run), cases)


def sample(cases: Sequence[TestCase], count: int, seed: int = 0) -> list[TestCase]:
    return random.Random(seed).sample(cases, min(count, len(cases)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fusewright", type=Path, help="the command")
    parser.add_argument("--only", default="", metavar="REGEX", help="cases whose name has a match")
    parser.add_argument("--f64", action="store_true", help="the f32 cases, restated in f64")
    parser.add_argument("--target", default="host", help="as for the command")
    arguments = parser.parse_args()

    cases = [case for case in cases_in_scope() if re.search(arguments.only, case.name)]
    if arguments.f64:
        cases = list(filter(None, map(in_f64, cases)))
    if not cases:
        parser.error(f"no case has {arguments.only!r} in its name")
    tally: Counter[str] = Counter()
    verdicts = run_cases(arguments.fusewright, cases, arguments.target)
    for case, verdict in zip(cases, verdicts, strict=True):
        tally[verdict.kind] += 1
        if verdict.kind != ("refused" if case.name in REFUSED else "passed"):
            tally["unexpected"] += 1
            print(f"{verdict.kind} {case.name}: {verdict.detail}", flush=True)
    share = tally["passed"] / len(cases)
    print(
        f"onnx {onnx.__version__}: {tally['passed']} of {len(cases)} cases pass ({share:.1%}), "
        f"{tally['refused']} are refused and {tally['failed']} fail"
    )
    return 1 if tally["unexpected"] else 0


if __name__ == "__main__":
    sys.exit(main())
