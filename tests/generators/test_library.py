import ctypes
import re

import numpy as np
import onnx
import pytest

from harness import BUILD, COUNT_ALLOCATIONS, ROOT, fusewright, oracle, run, save_model, shell

STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")


def compile_library(model, name, *flags, **options):
    folder = model.parent / "gen"
    fusewright("compile", model, "-o", folder, "--name", name, *flags, **options)
    return folder


@pytest.fixture
def score(dlrm, tmp_path):
    """Runs examples/score.c, linked with the compiled DLRM by the C compiler alone."""
    gen = compile_library(dlrm, "dlrm", "--target", "x86-64")
    program = tmp_path / "score"
    sources = (ROOT / "examples/score.c", f"-I{gen}", gen / "libdlrm.a")
    shell("cc", "-std=c99", *STRICT, *sources, "-lpthread", "-lm", "-o", program)
    assert not re.search("Halide|LLVM|python|stdc", shell("ldd", program).stdout)

    def call(feed, batch=None, launcher=(), **options):
        for name, array in feed.items():
            array.tofile(tmp_path / name)
        batch = len(feed["dense"]) if batch is None else batch
        files = (tmp_path / name for name in feed)
        return shell(*launcher, program, gen / "dlrm.weights", batch, *files, **options)

    return call


def test_the_c_example_gets_the_same_answers(dlrm, dlrm_feed, score):
    for batch in (1, 300):
        feed = dlrm_feed(batch)
        scores = np.array(score(feed).stdout.split(), np.float32)
        np.testing.assert_array_equal(scores, run(dlrm, feed)[0][:, 0])
        for isa in ("baseline", "avx2", "avx512"):
            scores = np.array(score(feed, FUSEWRIGHT_MAX_ISA=isa).stdout.split(), np.float32)
            np.testing.assert_allclose(scores, oracle(dlrm, feed)[0][:, 0], rtol=1e-4, atol=1e-5)
    assert score(dlrm_feed(0)).stdout == ""


def test_a_library_for_the_cpu_has_no_code_that_loads_a_driver(dlrm):
    symbols = shell("nm", compile_library(dlrm, "dlrm") / "libdlrm.a").stdout.split()
    assert "fusewright_v2_open" in symbols
    assert not {"fusewright_v2_gpu_open", "dlopen"} & set(symbols)


CAUSAL = """shape = Shape(q) length = Gather(shape, one) at = Range(zero, length, one)
    own = Unsqueeze(at, last) seen = LessOrEqual(at, own) logits = Where(seen, s, lowest)"""


@pytest.mark.parametrize(
    ("heads", "keys", "mask"),
    [(6, 1500, "logits = Identity(s)"), (2, 180, "logits = Identity(s)"), (3, "t", CAUSAL)],
)
def test_no_main_loop_of_attention_spills_its_sums(tmp_path, heads, keys, mask):
    tokens = f"float[n, {keys}, {heads}, 64]"
    model = save_model(
        tmp_path,
        f"""({tokens} q, {tokens} k, {tokens} v) => (float[] y)
        <float scale = {{0.125}}, float lowest = {{-3.4028234e38}}, int64 zero = {{0}},
         int64 one = {{1}}, int64[1] last = {{1}}> {{
            queries = Transpose<perm = [0, 2, 1, 3]>(q) scaled = Mul(queries, scale)
            keys = Transpose<perm = [0, 2, 3, 1]>(k) values = Transpose<perm = [0, 2, 1, 3]>(v)
            s = MatMul(scaled, keys) {mask} w = Softmax(logits) y = MatMul(w, values)
        }}""",
    )
    compile_library(model, "m", "--target", "x86-64", "--dump-dir", tmp_path / "dump")
    code = "".join(path.read_text() for path in (tmp_path / "dump").glob("*.s"))
    loops = re.findall(r"Inner Loop Header.*?\n\tj", code, re.S)
    main_loops = [loop for loop in loops if loop.count("vfmadd231") >= 10 > loop.count("vfmadd213")]
    assert main_loops
    assert not any("Spill" in loop for loop in main_loops)


@pytest.mark.parametrize("cpu", ["qemu64", "SandyBridge", "Haswell"])
def test_the_portable_library_runs_on_older_cpus(dlrm, dlrm_feed, score, cpu):
    feed = dlrm_feed(9)
    scores = np.array(score(feed, launcher=("qemu-x86_64", "-cpu", cpu)).stdout.split(), np.float32)
    np.testing.assert_allclose(scores, oracle(dlrm, feed)[0][:, 0], rtol=1e-4, atol=1e-5)


def test_failures_are_codes_with_messages(dlrm, dlrm_feed, score):
    feed = dlrm_feed(2)
    assert "error 2: batch is -1" in score(feed, batch=-1, status=1).stderr
    feed["ids"][0, 1] = 10
    assert re.match(
        r'error 3: .*id 10 at position \[0, 1\].*"table0"', score(feed, status=1).stderr
    )

    weights = dlrm.parent / "gen/dlrm.weights"
    whole = weights.read_bytes()
    for contents, cause in [
        (whole[:-1], "should have"),
        (whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:], "is damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"text", "not a Fusewright weights file"),
        (whole[:8] + b"\x09" + whole[9:], "format version 9"),
        (whole[:16] + bytes(8) + whole[24:], "another model"),
    ]:
        weights.write_bytes(contents)
        assert re.match(f"error 4: .*{cause}", score(feed, status=1).stderr)


def test_a_context_outlives_a_failed_call(tmp_path):
    model = save_model(tmp_path, "(float[3] t, int64[2] i) => (float[2] y) {y = Gather(t, i)}")
    gen = compile_library(model, "pick")
    assert not (gen / "pick.weights").exists()
    whole = ("-Wl,--whole-archive", gen / "libpick.a", "-Wl,--no-whole-archive,--no-undefined")
    shell("cc", "-shared", *whole, "-lpthread", "-lm", "-o", gen / "pick.so")
    library = ctypes.CDLL(gen / "pick.so")
    handle, context = ctypes.c_void_p(), ctypes.c_void_p()
    assert library.pick_open(None, ctypes.byref(handle)) == 0
    assert library.pick_create_context(handle, ctypes.byref(context)) == 0

    table, y = (ctypes.c_float * 3)(5, 6, 7), (ctypes.c_float * 2)()
    ids = ctypes.c_int64 * 2
    assert library.pick_run(context, table, None, y) == 1
    assert library.pick_run(None, table, ids(0, 0), y) == 1
    assert library.pick_run(context, table, ids(0, 3), y) == 3
    assert library.pick_run(context, table, ids(-1, 0), y) == 0
    assert list(y) == [7, 5]


def test_any_names_give_a_valid_header_and_two_models_link_together(tmp_path):
    path = save_model(
        tmp_path,
        "(float[n] a, float[n] b, float[n] c, float[n] d) => (float[n] y) {y = Sum(a, b, c, d)}",
    )
    gen = compile_library(path, "plain")
    model = onnx.load(path)
    names = ["int", "a.b", "a/b", '*/ "é" /* {} %s \\\n']
    for value, name in zip(model.graph.input, names, strict=True):
        value.name = name
        value.type.tensor_type.shape.dim[0].dim_param = "*/ past + 1"
    model.graph.node[0].input[:] = names
    model.graph.node[0].output[0] = model.graph.output[0].name = "context"
    onnx.save(model, path)
    compile_library(path, "odd")

    source = tmp_path / "main.c"
    source.write_text(
        """#include "odd.h"
        #include "plain.h"
        int main(void) {
          odd_dims odd = {3};
          plain_dims plain = {5};
          odd_sizes a;
          plain_sizes b;
          return odd_get_sizes(&odd, &a) || plain_get_sizes(&plain, &b) ||
                 a.int_.bytes != 12 || b.y.shape[0] != 5;
        }
        """
    )
    for compiler in (("cc", "-std=c99"), ("c++", "-xc++")):
        libraries = ("-xnone", gen / "libodd.a", gen / "libplain.a", "-lpthread", "-lm")
        shell(*compiler, *STRICT, source, f"-I{gen}", *libraries, "-o", tmp_path / "main")
        shell(tmp_path / "main")
    assert (
        "C identifier" in fusewright("compile", path, "-o", gen, "--name", "a-b", status=1).stderr
    )


def test_a_loop_hands_over_an_output_whose_size_is_data(tmp_path):
    model = save_model(
        tmp_path,
        """(float[n] x, int64 trips) => (float[n] last, float[k, n] all) {
            last, all = Loop(trips, "", x) <body = step (int64 i, bool go, float[n] before)
                                                 => (bool again, float[n] after, float[n] seen) {
                again = Identity(go)
                after = Add(before, x)
                seen = Identity(before)
            }>
        }""",
    )
    gen = compile_library(model, "m", "--target", "x86-64")
    (tmp_path / "main.c").write_text(
        r"""#include <stdio.h>
        #include "m.h"
        int main(int argc, char** argv) {
          m_model* model;
          m_context* context;
          const m_dims dims = {2};
          const float x[2] = {1, 10};
          const int64_t trips[3] = {3, 0, 5000};
          float last[2];
          m_view all;
          if (m_open(argv[argc - 1], &model) || m_create_context(model, &context)) return 1;
          if (m_run(context, &dims, x, trips, last, NULL) != M_BAD_ARGUMENT) return 2;
          for (int i = 0; i < 3; ++i) {
            if (m_run(context, &dims, x, &trips[i], last, &all)) return 3;
            const size_t count = all.size.bytes / sizeof(float);
            printf("%g %dx%d %g\n", last[1], (int)all.size.shape[0], (int)all.size.shape[1],
                   count ? ((const float*)all.data)[count - 1] : 0);
          }
          m_destroy_context(context);
          m_close(model);
          return 0;
        }
        """
    )
    sources = (tmp_path / "main.c", f"-I{gen}", gen / "libm.a")
    shell("cc", "-std=c99", *STRICT, *sources, "-lpthread", "-lm", "-o", tmp_path / "main")
    lines = shell(tmp_path / "main", gen / "m.weights").stdout.splitlines()
    assert lines == ["40 3x2 30", "10 0x2 0", "50010 5000x2 50000"]


def test_a_call_at_known_sizes_allocates_nothing(dlrm, tmp_path):
    gen = compile_library(dlrm, "m")
    (tmp_path / "main.c").write_text(
        r"""#include <stdio.h>
        #include "m.h"
        extern int allocations;
        static float dense[300 * 13], score[300];
        static int64_t ids[26 * 300];
        int main(int argc, char** argv) {
          m_model* model;
          m_context* context;
          if (m_open(argv[argc - 1], &model) || m_create_context(model, &context)) return 1;
          for (m_dims dims = {300}; dims.batch > 0; dims.batch /= 3) {
            allocations = 0;
            if (m_run(context, &dims, dense, ids, score)) return 2;
            printf("%d", allocations > 0);
          }
          return 0;
        }
        """
    )
    sources = (tmp_path / "main.c", f"-I{gen}", gen / "libm.a", *COUNT_ALLOCATIONS)
    shell("cc", *sources, "-lm", "-o", gen / "main")
    assert shell(gen / "main", gen / "m.weights", FUSEWRIGHT_NUM_THREADS=1).stdout == "100000"


def test_a_rebuild_gives_the_same_bytes(dlrm, tmp_path):
    def build(cache):
        gen = compile_library(dlrm, "dlrm", FUSEWRIGHT_CACHE_DIR=tmp_path / cache)
        return {path.name: path.read_bytes() for path in gen.iterdir()}

    first = build("one")
    assert sorted(first) == ["dlrm.h", "dlrm.weights", "libdlrm.a"]
    assert build("another") == first


def test_kernels_share_no_symbol_with_halide(tmp_path):
    model = save_model(tmp_path, "(float[m, k] a, float[k, n] b) => (float[] y) {y = MatMul(a, b)}")
    for archive in (compile_library(model, "m") / "libm.a", BUILD / "sparseflow/libsparseflow.a"):
        assert not re.search(r" _?halide_", shell("nm", "--extern-only", archive).stdout)


def test_sparseflow_exports_what_its_header_declares():
    header = (BUILD / "sparseflow/sparseflow.h").read_text()
    symbols = shell("nm", "-D", "--defined-only", BUILD / "sparseflow/libsparseflow.so").stdout
    assert set(re.findall(r"(\w+)$", symbols, re.M)) == set(
        re.findall(r"(sparseflow_\w+)\(", header)
    )
