"""Runs the built command as a user would. ONNX Runtime is the oracle."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("FUSEWRIGHT_BUILD", ROOT / "build"))
random = np.random.default_rng(0)

# With these arguments, a C program has `int allocations`.
COUNT_ALLOCATIONS = (
    ROOT / "tests/generators/count_allocations.c",
    "-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=mmap",
)

# An RMSNorm in pieces, with places for its weights and its epsilon.
NORM = """(float[2] x) => (float[2] y) <float[2] w = {%s}, float e = {%s}, int64[1] last = {-1}> {
    squares = Mul(x, x)
    mean = ReduceMean(squares, last)
    shifted = Add(mean, e)
    root = Sqrt(shifted)
    unit = Div(x, root)
    y = Mul(unit, w)
}"""


def shell(*command, status=0, **environment):
    result = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        check=False,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def fusewright(*arguments, **options):
    return shell(BUILD / "bin/fusewright", *arguments, **options)


def save_model(folder, text, opset=20):
    """A model from a graph in ONNX's text syntax."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "sparseflow": 1, "example": 1]> g '
    path = folder / "model.onnx"
    onnx.save(onnx.parser.parse_model(header + text), path)
    return path


def save_nodes(folder, nodes, feed, constants=None, outputs=("y",)):
    """A model whose inputs have the types of `feed`, and whose outputs have none declared."""
    helper = onnx.helper
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in feed.items()
    ]
    weights = [onnx.numpy_helper.from_array(a, name) for name, a in (constants or {}).items()]
    results = list(map(helper.make_empty_tensor_value_info, outputs))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    opsets += [helper.make_opsetid("example", 1)]
    graph = helper.make_graph(nodes, "g", inputs, results, weights)
    path = folder / "model.onnx"
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=opsets), path)
    return path


def link_model(model, *flags):
    """Compiles it as `m` into its own folder, and loads that library."""
    folder = model.parent
    fusewright("compile", model, "-o", folder, "--name", "m", *flags)
    whole = ("-Wl,--whole-archive", folder / "libm.a", "-Wl,--no-whole-archive")
    shell("cc", "-shared", *whole, "-lpthread", "-lm", "-o", folder / "m.so")
    library = ctypes.CDLL(folder / "m.so")
    library.m_error.restype = ctypes.c_char_p
    return library


def input_flags(folder, feed, flag="--input"):
    flags = []
    for number, (name, array) in enumerate(feed.items()):
        np.save(folder / f"in{number}.npy", array)
        flags += [flag, f"{name}={folder}/in{number}.npy"]
    return flags


def without_progress(errors):
    return re.sub("compiling kernels.*\n", "", errors)


def run(model, feed, *flags, **options):
    """The outputs of `fusewright run`; or its message, if it is to fail."""
    out = model.parent / "out"
    for stale in out.glob("*"):
        stale.unlink()
    inputs = input_flags(model.parent, feed)
    result = fusewright("run", model, *inputs, "--output-dir", out, *flags, **options)
    if result.returncode != 0:
        assert not list(out.glob("*"))
        assert not result.stdout
        return without_progress(result.stderr)
    assert all(line.startswith("compiling kernels") for line in result.stderr.splitlines())
    return [np.load(path) for path in sorted(out.glob("output_*.npy"))]


def oracle(model, feed):
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feed)


def check_against_oracle(model, feed, *flags):
    for got, expected in zip(run(model, feed, *flags), oracle(model, feed), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5, strict=True)


def floats(*shape):
    return random.standard_normal(shape, dtype=np.float32)
