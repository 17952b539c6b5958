"""What users have stored, and what their programs link against. No sample here may ever change."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest

from harness import BUILD, NORM, fusewright, link_model, save_model, shell

SAMPLES = Path(__file__).parent
LAYER = """(float[n, 2] x) => (float[n, 3] y) <float[2, 3] w = {%s}, float[3] b = {10, 20, 30}> {
    product = MatMul(x, w)
    y = %s(product, b)
}"""

CONVOLUTION = """(float[1, 32, 4, 4] x) => (float[1, 32, 1, 1] y) <float[32, 32, 3, 3] w = {%s}> {
    image = Conv <pads = [1, 1, 1, 1]> (x, w)
    y = GlobalMaxPool(image)
}"""


def library_of(folder, weights="0, 0, 0, 0, 0, 1", op="Add"):
    folder.mkdir(exist_ok=True)
    return link_model(save_model(folder, LAYER % (weights, op)), "--target", "x86-64")


@pytest.mark.parametrize("version", [1, 2])
def test_weights_open_in_a_retrained_model_and_in_no_other(tmp_path, version):
    sample = bytes(SAMPLES / f"version-{version}.weights")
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


def test_winograd_weights_of_version_1_without_their_taps_need_a_new_compilation(tmp_path):
    library = link_model(save_model(tmp_path, CONVOLUTION % ", ".join(["2"] * 9216)))
    model = ctypes.c_void_p()
    assert library.m_open(bytes(SAMPLES / "version-1-conv.weights"), ctypes.byref(model)) == 4
    assert library.m_error().endswith(b"compile the model again")
    assert library.m_open(bytes(tmp_path / "m.weights"), ctypes.byref(model)) == 0


def test_weights_of_version_1_without_their_literals_need_a_new_compilation(tmp_path):
    library = link_model(save_model(tmp_path, NORM % ("1, 2", "0.01")))
    model = ctypes.c_void_p()
    assert library.m_open(bytes(SAMPLES / "version-1-norm.weights"), ctypes.byref(model)) == 4
    assert library.m_error().endswith(b"compile the model again")
    assert library.m_open(bytes(tmp_path / "m.weights"), ctypes.byref(model)) == 0


def test_rules_of_version_1_are_still_checked():
    assert fusewright("shard", "check", SAMPLES / "version-1.rules.json").stdout.count("holds") >= 4


def test_records_of_version_1_still_choose_the_schedule():
    records = ("--records", SAMPLES / "version-1.jsonl")
    words = ("explain", "op:softmax", "--shape", "128,100", "--kernel", 1, *records)
    result = fusewright(*words, FUSEWRIGHT_MAX_ISA="baseline")
    assert "vectors = 4 of" in result.stdout
    assert not result.stderr


def test_a_winner_whose_kernel_has_changed_is_reported(tmp_path):
    records = tmp_path / "records.jsonl"
    records.write_text((SAMPLES / "version-1.jsonl").read_text().replace('"e121', '"0000'))
    words = ("compile", "op:softmax", "--name", "m", "-o", tmp_path, "--records", records)

    def warnings(shape):
        return fusewright(*words, "--shape", shape, FUSEWRIGHT_MAX_ISA="baseline").stderr

    assert "records.jsonl:4: the record is not used: its kernel has changed" in warnings("128,100")
    assert "not used" not in warnings("128,101") + warnings("f16[128,100]")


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
