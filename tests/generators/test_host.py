"""A compiled library assumes nothing of the program and the thread that call it."""

import ctypes
import shutil

import numpy as np
import pytest

from harness import BUILD, NORM, ROOT, fusewright, link_model, save_model, shell

ATTENTION = """(float[4, 512, 64] x) => (float[4, 512, 64] y) {
    keys = Transpose <perm = [0, 2, 1]> (x)
    scores = MatMul(x, keys)
    weights = Softmax(scores)
    y = MatMul(weights, x)
}"""
ROW = """(float[3, 2] x) => (float[2] y) <float[2] w = {%s}, int64 row = {%s}> {
    picked = Gather(x, row)
    y = Mul(picked, w)
}"""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    fusewright("compile", save_model(folder, ATTENTION), "-o", folder, "--name", "m")
    (folder / "exports").write_text("{ global: m_*; local: *; };")
    link = ("-Wl,-u,m_open", folder / "libm.a", f"-Wl,--version-script={folder}/exports")
    shell("cc", "-shared", *link, "-lpthread", "-lm", "-o", folder / "m.so")
    shell("cc", ROOT / "tests/generators/host.c", "-lpthread", "-ldl", "-o", folder / "host")
    return (folder / "host", folder / "m.so", folder / "m.weights")


@pytest.mark.parametrize("trial", ["flush-to-zero", "small-stack", "pinned", "unload", "overlap"])
def test_the_result_does_not_depend_on_the_caller(host, trial):
    shell(*host, trial, FUSEWRIGHT_NUM_THREADS=2)


def library_of(folder, text):
    folder.mkdir()
    return link_model(save_model(folder, text))


def open_context(library, weights):
    model, context = ctypes.c_void_p(), ctypes.c_void_p()
    assert library.m_open(weights and bytes(weights), ctypes.byref(model)) == 0, library.m_error()
    assert library.m_create_context(model, ctypes.byref(context)) == 0
    return context


@pytest.mark.parametrize(("text", "literals"), [(NORM, ("1e-6", "1e-2")), (ROW, ("0", "2"))])
def test_weights_belong_only_if_the_literals_agree(tmp_path, text, literals):
    library = library_of(tmp_path / "first", text % ("1, 2", literals[0]))
    library_of(tmp_path / "retrained", text % ("3, 4", literals[0]))
    library_of(tmp_path / "other", text % ("1, 2", literals[1]))
    open_context(library, tmp_path / "retrained/m.weights")
    model = ctypes.c_void_p()
    assert library.m_open(bytes(tmp_path / "other/m.weights"), ctypes.byref(model)) == 4
    assert b"another model" in library.m_error()


@pytest.mark.parametrize("mapped", [False, True])
def test_an_open_model_keeps_its_weights_unless_it_maps_them(tmp_path, monkeypatch, mapped):
    library = library_of(tmp_path / "first", ROW % ("1, 2", 0))
    library_of(tmp_path / "retrained", ROW % ("3, 4", 0))
    monkeypatch.setenv("FUSEWRIGHT_MAP_WEIGHTS", str(int(mapped)))
    context = open_context(library, tmp_path / "first/m.weights")
    shutil.copyfile(tmp_path / "retrained/m.weights", tmp_path / "first/m.weights")
    x, y = (ctypes.c_float * 6)(1, 1), (ctypes.c_float * 2)()
    assert library.m_run(context, x, y) == 0
    assert list(y) == ([3, 4] if mapped else [1, 2])


def test_outputs_that_overlap_are_refused(tmp_path):
    text = "(float[4] x) => (float[4] a, float[4] b) { a = Neg(x)  b = Exp(x) }"
    library = library_of(tmp_path / "m", text)
    x, y = (ctypes.c_float * 4)(), (ctypes.c_float * 8)()
    assert library.m_run(open_context(library, None), x, y, ctypes.byref(y, 12)) == 1
    assert library.m_error() == b'outputs "a" and "b" overlap'


def test_a_model_without_weights_leaves_no_old_ones(tmp_path):
    library_of(tmp_path / "m", ROW % ("1, 2", 0))
    model = save_model(tmp_path, "(float[4] x) => (float[4] y) { y = Neg(x) }")
    fusewright("compile", model, "-o", tmp_path / "m", "--name", "m")
    assert not (tmp_path / "m/m.weights").exists()


@pytest.mark.unsanitized
def test_sparseflow_multiplies_without_scratch_memory(tmp_path):
    (tmp_path / "main.c").write_text(
        r"""#include <stdio.h>
        #include "sparseflow.h"
        enum { N = 256 };
        static float a[N * N], b[N * N], c[N * N];
        static int refused, mask[N / 32];
        void* __wrap_mmap() { return ++refused, (void*)-1; }
        int main(void) {
          for (int i = 0; i < N * N; ++i) a[i] = i / N, b[i] = i % N, c[i] = -1;
          for (int i = 0; i < N / 32; ++i) mask[i] = 0x33333333;
          sparseflow_gpu_matmul_2_4_f32(a, b, c, mask, N, N, N);
          for (int i = 0; i < N * N; ++i) printf("%.0f ", c[i]);
          return refused == 0;
        }
        """
    )
    library = (f"-I{BUILD}/sparseflow", BUILD / "sparseflow/libsparseflow.a", "-lpthread", "-lm")
    shell("cc", tmp_path / "main.c", *library, "-Wl,--wrap=mmap", "-o", tmp_path / "main")
    rows = np.arange(256) * (np.arange(256) % 4 < 2)
    got = np.array(shell(tmp_path / "main").stdout.split(), float).reshape(256, 256)
    np.testing.assert_array_equal(got, np.outer(rows, np.arange(256)) * 256)
