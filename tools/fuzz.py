"""Fuzz each reader with libFuzzer, starting from good files.

Each has a folder under BUILD/fuzz with its log, a corpus that grows from run to run, and any input
that failed. To see a failure again, run `../../tests/fuzz --reader=NAME FILE` in that folder.
"""

import argparse
import io
import itertools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from conformance import as_array, cases_in_scope

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = ROOT / "tests/formats"
LONGEST_INPUT = 8192


def models() -> Iterator[bytes]:
    """ONNX's node cases, with their small inputs as constants, and again with a symbolic batch."""
    for case in cases_in_scope():
        assert case.model is not None and case.data_sets is not None
        graph = case.model.graph
        for declared, value in list(zip(graph.input, case.data_sets[0][0], strict=False))[1:]:
            if as_array(value).size <= 8:
                graph.initializer.append(numpy_helper.from_array(as_array(value), declared.name))
        yield case.model.SerializeToString()
        if graph.input and graph.input[0].type.tensor_type.shape.dim:
            graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
            yield case.model.SerializeToString()


def arrays() -> Iterator[bytes]:
    for dtype, order, version in itertools.product(["<f4", ">i8", "?", "<f2"], "CF", [1, 2, 3]):
        file = io.BytesIO()
        array = np.ones((2, 3), dtype, "F" if order == "F" else "C")
        np.lib.format.write_array(file, array, (version, 0))
        yield file.getvalue()


def tensors() -> Iterator[bytes]:
    for element_type in range(1, 8):
        yield helper.make_tensor("t", element_type, [2], [0, 1]).SerializeToString()
    for location in ["data", "inner/../data", "../outside", "link", "up/outside"]:
        tensor = numpy_helper.from_array(np.zeros(8, np.uint8), "t")
        onnx.external_data_helper.set_external_data(tensor, location, 0, 8)
        tensor.ClearField("raw_data")
        yield tensor.SerializeToString()


def rules() -> Iterator[bytes]:
    page = (ROOT / "docs/sharding-rules.md").read_bytes()
    yield from {line.strip() for line in page.splitlines() if b"->" in line}
    yield b"S(d) -> S(d') WHEN 0 <= d < input.ndim AND NOT (d IN dim OR input.shape[d] % world > 0)"


def proposals() -> Iterator[bytes]:
    text = (ROOT / "examples/amax_rules.yaml").read_text()
    yield text.encode()
    yield text.encode("utf-16")
    yield f"Here they are:\r\n```yaml\r\n{text}```\r\nDone: all.".encode("utf-8-sig")
    yield b'{"operator": "relu", "conditional_rules": [{"inputs": ["S(d)"], "output": "S(d)"}]}'


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "onnx": models,
    "external-data": tensors,
    "npy": arrays,
    "weights": lambda: map(Path.read_bytes, SAMPLES.glob("*.weights")),
    "records": lambda: map(Path.read_bytes, SAMPLES.glob("*.jsonl")),
    "proposal": proposals,
    "condition": rules,
    "cache": lambda: iter([b"a kernel", b"version https://git-lfs"]),
}


def prepare(folder: Path, seeds: Iterator[bytes]) -> None:
    for inner in ("corpus", "inner"):
        (folder / inner).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        if len(seed) <= LONGEST_INPUT:
            (folder / f"corpus/seed-{number}").write_bytes(seed)
    shutil.copy(SAMPLES / "version-1.weights", folder / "sample.weights")
    (folder / "data").write_bytes(bytes(range(64)))
    (folder.parent / "outside").write_bytes(b"outsider" * 8)
    for link, target in {"link": "../outside", "up": ".."}.items():
        (folder / link).unlink(missing_ok=True)
        (folder / link).symlink_to(target)


def fuzz(reader: str, build: Path, seconds: int) -> bool:
    folder = build / "fuzz" / reader
    prepare(folder, SEEDS[reader]())
    limits = [f"-max_total_time={seconds}", f"-max_len={LONGEST_INPUT}", "-timeout=30"]
    command = [str(build / "tests/fuzz"), f"--reader={reader}", *limits, "corpus"]
    with (folder / "log").open("w") as log:
        status = subprocess.run(command, cwd=folder, stdout=log, stderr=log, check=False).returncode
    done = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", (folder / "log").read_text(errors="replace"))
    if status != 0 or done is None:
        print(f"{reader}: FAILED, see {folder / 'log'}", flush=True)
        return False
    print(f"{reader}: {int(done[1]):,} inputs reached {int(done[2]):,} edges", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build with FUSEWRIGHT_SANITIZE")
    parser.add_argument("--readers", choices=SEEDS, nargs="+", default=list(SEEDS))
    parser.add_argument("--seconds", type=int, default=600, help="for each reader")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    each = partial(fuzz, build=arguments.build.resolve(), seconds=arguments.seconds)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = list(pool.map(each, arguments.readers))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
