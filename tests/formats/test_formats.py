"""What users have stored, and what their programs link against. No sample here may ever change."""

import ctypes
import re
from pathlib import Path

import numpy as np

from harness import BUILD, fusewright, save_model, shell

SAMPLES = Path(__file__).parent
LAYER = """(float[n, 2] x) => (float[n, 3] y) <float[2, 3] w = {%s}, float[3] b = {10, 20, 30}> {
    product = MatMul(x, w)
    y = %s(product, b)
}"""


def library_of(folder, weights="0, 0, 0, 0, 0, 1", op="Add"):
    folder.mkdir(exist_ok=True)
    model = save_model(folder, LAYER % (weights, op))
    fusewright("compile", model, "-o", folder, "--name", "m", "--target", "x86-64")
    whole = ("-Wl,--whole-archive", folder / "libm.a", "-Wl,--no-whole-archive")
    shell("cc", "-shared", *whole, "-lpthread", "-lm", "-o", folder / "m.so")
    library = ctypes.CDLL(folder / "m.so")
    library.m_error.restype = ctypes.c_char_p
    return library


def test_weights_of_version_1_open_in_a_retrained_model_and_in_no_other(tmp_path):
    sample = bytes(SAMPLES / "version-1.weights")
    library = library_of(tmp_path / "same")
    model, context = ctypes.c_void_p(), ctypes.c_void_p()
    assert library.m_open(sample, ctypes.byref(model)) == 0
    assert library.m_create_context(model, ctypes.byref(context)) == 0
    x, y = (ctypes.c_float * 2)(1, 100), (ctypes.c_float * 3)()
    assert library.m_run(context, ctypes.byref(ctypes.c_int64(1)), x, y) == 0
    np.testing.assert_array_equal(y, [411, 522, 633])

    other = library_of(tmp_path / "other", op="Sub")
    assert other.m_open(sample, ctypes.byref(model)) == 4
    assert b"another model" in other.m_error()


def test_records_of_version_1_still_choose_the_schedule():
    records = ("--records", SAMPLES / "version-1.jsonl")
    words = ("explain", "op:softmax", "--shape", "128,100", "--kernel", 1, *records)
    result = fusewright(*words, FUSEWRIGHT_MAX_ISA="baseline")
    assert "vectors = 4 of" in result.stdout
    assert not result.stderr


def test_the_c_api_keeps_its_declarations(tmp_path):
    library_of(tmp_path)
    header = re.sub(r"/\*.*?\*/", "", (tmp_path / "m.h").read_text(), flags=re.S)
    declared = re.sub(r" ?([^\w ]) ?", r"\1", " ".join(header.split()))
    for line in (SAMPLES / "c-api.txt").read_text().splitlines():
        assert re.sub(r" ?([^\w ]) ?", r"\1", line) in declared


def test_sparseflow_keeps_its_symbols():
    symbols = shell("nm", "-D", "--defined-only", BUILD / "sparseflow/libsparseflow.so").stdout
    pinned = (SAMPLES / "sparseflow-symbols.txt").read_text().split()
    assert sorted(re.findall(r"(\w+)$", symbols, re.M)) == pinned
