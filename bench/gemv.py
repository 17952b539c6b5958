"""Time a matrix-vector product over 1 GB of narrow weights, beside plain reads of as many bytes.

The machine's bandwidth is that of the fastest of several loops that only read.
"""

import argparse
import ctypes
import mmap
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from compiled import Compiled
from timing import Call, fastest, race
from work import aligned, normal, random

DEPTH = 4096
BYTES = 1 << 30
# The bits of a weight, and the flags.
FORMATS = {
    "f16": (16, []),
    "int8": (8, []),
    "int8, precision int8": (8, ["--precision", "int8"]),
    "int4": (4, []),
    "int4, precision int8": (4, ["--precision", "int8"]),
}


def save_model(bits: int, path: Path) -> int:
    """Returns the number of columns. The scales are by channel for int8, and by blocks for int4."""
    columns = BYTES * 8 // bits // DEPTH
    data = random.integers(0, 0x3C, BYTES, np.uint8)
    if bits == 4:
        scales = np.full((columns, DEPTH // 32), 0.01, np.float32)
        constants = {"w": data.reshape(columns, -1, 16), "s": scales}
        sizes: dict[str, Any] = {"K": DEPTH, "N": columns, "bits": 4, "block_size": 32}
        nodes = [
            helper.make_node("MatMulNBits", ["x", "w", "s"], ["y"], domain="com.microsoft", **sizes)
        ]
    else:
        constants = {"w": data.view(np.float16 if bits == 16 else np.int8).reshape(DEPTH, columns)}
        constants["s"] = np.full(columns, 0.01, np.float32)
        decode = (
            helper.make_node("Cast", ["w"], ["wide"], to=TensorProto.FLOAT)
            if bits == 16
            else helper.make_node("DequantizeLinear", ["w", "s"], ["wide"])
        )
        nodes = [decode, helper.make_node("MatMul", ["x", "wide"], ["y"])]
    graph = helper.make_graph(
        nodes,
        "gemv",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", DEPTH])],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    onnx.save(helper.make_model(graph), path, save_as_external_data=True, location=f"{bits}.data")
    return columns


def readers(folder: Path, threads: int) -> dict[str, Call]:
    library = folder / "read.so"
    source = Path(__file__).with_name("read_bandwidth.c")
    subprocess.run(["cc", "-O2", "-march=native", "-shared", source, "-o", library], check=True)
    read = ctypes.CDLL(str(library)).read_streams
    memory = mmap.mmap(-1, BYTES, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    data = np.frombuffer(memory, np.uint8)
    data[:] = 1
    pool = ThreadPoolExecutor(threads)

    def read_all(streams: int, prefetches: int) -> None:
        def read_part(part: np.typing.NDArray[np.uint8]) -> None:
            read(ctypes.c_void_p(part.ctypes.data), ctypes.c_size_t(part.size), streams, prefetches)

        list(pool.map(read_part, np.split(data, threads)))

    return {f"{s} {p}": partial(read_all, s, p) for s in (1, 4, 8) for p in (0, 1)}


def fastest_reader(folder: Path, threads: int) -> Call:
    reads = readers(folder, threads)
    return reads[fastest(race(reads, {}, threads, lambda: None))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fusewright", type=Path)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    arguments = parser.parse_args()
    for name in arguments.formats:
        bits, flags = FORMATS[name]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            columns = save_model(bits, folder / "model.onnx")
            compiled = Compiled.build(arguments.fusewright, folder / "model.onnx", folder, *flags)
            size = (folder / "m.weights").stat().st_size
            buffers = [normal(1, DEPTH), aligned(np.zeros((1, columns), np.float32))]
            for threads in (1, 2):
                ours = {"ours": compiled.bind(threads, [1], buffers)}
                times = race(ours | readers(folder, threads), {}, threads, lambda: None)
                speed = size / statistics.median(times.pop("ours")) / 1000
                limit = BYTES / min(map(statistics.median, times.values())) / 1000
                share = f"{speed:.1f} of {limit:.1f} GB/s, {speed / limit:.0%}"
                print(f"{name}, {threads} threads: {share}", flush=True)


if __name__ == "__main__":
    main()
