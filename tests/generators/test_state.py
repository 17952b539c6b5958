"""State: outputs that are fed back to inputs, and that a context keeps."""

import ctypes
import json

import numpy as np
import pytest

from harness import (
    COUNT_ALLOCATIONS,
    ROOT,
    floats,
    fusewright,
    link_model,
    oracle,
    run,
    save_model,
    shell,
)
from small_decoder import continuation, save_decoder

BAD_ARGUMENT, BAD_DIMS, BAD_DATA = 1, 2, 3
TABLE = ", ".join(map(str, floats(10 * 32)))
EMBED = f"<float[10, 2, 16] table = {{{TABLE}}}>"
HEADS = """rows = Gather(table, ids)
           fresh = Transpose<perm = [0, 2, 1, 3]>(rows)"""

# Each model has a bad id to fail on, and some find it only after they have written their state.
MODELS = {
    "appends": f"""(int64[b, n] ids, float[b, 2, past, 16] past_k, float[b, 2, past, 16] past_v)
        => (float[b, 2, n, 16] y, float[b, 2, ?, 16] next_k, float[b, 2, ?, 16] next_v) {EMBED} {{
        {HEADS}
        values = Tanh(fresh)
        y, next_k, next_v = Attention<is_causal = 1>(fresh, fresh, values, , past_k, past_v)
    }}""",
    "reads its past later": f"""(int64[b, n] ids, float[b, 2, past, 16] past_k)
        => (float[b, 2, ?, ?] y, float[b, 2, ?, 16] next_k) {EMBED} {{
        {HEADS}
        next_k = Concat<axis = 2>(past_k, fresh)
        old = Transpose<perm = [0, 1, 3, 2]>(past_k)
        products = MatMul(next_k, old)
        y = MatMul(products, past_k)
    }}""",
    "keeps a window": f"""(int64[b, n] ids, float[b, 2, past, 16] past_k)
        => (float[b, 2, n, 16] y, float[b, 2, ?, 16] next_k)
        {EMBED[:-1]}, int64[1] start = {{-5}}, int64[1] end = {{1000}}, int64[1] axis = {{2}}> {{
        {HEADS}
        whole = Concat<axis = 2>(past_k, fresh)
        next_k = Slice(whole, start, end, axis)
        y = Attention(fresh, whole, whole)
    }}""",
    "recurs": f"""(int64[b, n] ids, float[b, 2, 16] past_h)
        => (float[b, 2, 16] y, float[b, 2, 16] next_h) {EMBED[:-1]}, int64[1] one = {{1}}> {{
        rows = Gather(table, ids)
        total = ReduceSum<keepdims = 0>(rows, one)
        y = Add(total, past_h)
        next_h = Tanh(y)
    }}""",
}
SCATTERS = """(float[b, 2, 1, 16] x, int64[b] at, int64[b] ids, float[b, 2, room, 16] past_k)
    => (float[b, 2, 1, 16] y, float[b, 2, room, 16] next_k) {
    next_k = TensorScatter(past_k, x, at)
    attended = Attention(x, next_k, next_k)
    y = Gather(%s, ids)
}"""
STATE = ("--state", "past_*=next_*")


class Size(ctypes.Structure):
    _fields_ = (
        ("bytes", ctypes.c_size_t),
        ("rank", ctypes.c_int64),
        ("shape", ctypes.c_int64 * 12),
    )


def pointers(arrays):
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


class Context:
    """Drives a compiled library by its tables of names."""

    def __init__(self, model, library):
        self.library, self.model, self.handle = library, ctypes.c_void_p(), ctypes.c_void_p()
        library.m_state_length.restype = ctypes.c_int64
        weights = bytes(model.parent / "m.weights")
        assert library.m_open(weights, ctypes.byref(self.model)) == 0
        assert library.m_create_context(self.model, ctypes.byref(self.handle)) == 0

    def names(self, kind):
        table = ctypes.pointer(ctypes.c_char_p.in_dll(self.library, f"m_{kind}_names"))
        return [name.decode() for name in iter(iter(table).__next__, None)]

    def run(self, dims, feed, y):
        dims = np.int64([dims[name] for name in self.names("dim")])
        inputs = pointers([feed[name] for name in self.names("input")])
        sizes = ctypes.c_void_p(dims.ctypes.data)
        return self.library.m_run_arrays(self.handle, sizes, inputs, pointers([y]))

    def length(self):
        return self.library.m_state_length(self.handle)

    def cut(self, length):
        return self.library.m_cut_state(self.handle, ctypes.c_int64(length))

    def read(self):
        state = {}
        for number, name in enumerate(self.names("state")):
            size = Size()
            assert self.library.m_get_state_size(self.handle, number, ctypes.byref(size)) == 0
            state[name] = np.empty(size.shape[: size.rank], np.float32)
            assert state[name].nbytes == size.bytes
            data = ctypes.c_void_p(state[name].ctypes.data)
            assert self.library.m_read_state(self.handle, number, data) == 0
        return state

    def write(self, number, array):
        size = Size(0, array.ndim, array.shape)
        data = ctypes.c_void_p(array.ctypes.data)
        return self.library.m_write_state(self.handle, number, data, ctypes.byref(size))


def empty_state(context, batch):
    shape = {"h": (batch, 2, 16), "k": (batch, 2, 0, 16), "v": (batch, 2, 0, 16)}
    return {name: np.zeros(shape[name[-1]], np.float32) for name in context.names("state")}


def step(context, model, state, ids):
    """Checks one call against ONNX Runtime, which is given the state, and returns the next."""
    expected, *after = oracle(model, {"ids": ids} | state)
    y = np.empty_like(expected)
    dims = {"b": ids.shape[0], "n": ids.shape[1], "past": context.length()}
    assert context.run(dims, {"ids": ids}, y) == 0, context.library.m_error()
    np.testing.assert_allclose(y, expected, rtol=1e-3, atol=1e-5 * max(np.abs(expected).max(), 1))
    state = dict(zip(state, after, strict=True))
    for name, got in context.read().items():
        np.testing.assert_allclose(got, state[name], atol=1e-5, strict=True)
    return state


def ids_for(batch, tokens):
    return np.arange(batch * tokens).reshape(batch, tokens) * 7 % 10


@pytest.mark.parametrize("kind", MODELS)
def test_calls_continue_from_each_other(kind, tmp_path):
    model = save_model(tmp_path, MODELS[kind], opset=23)
    library = link_model(model, *STATE)
    context, other = Context(model, library), Context(model, library)
    assert (context.names("input"), context.names("output")) == (["ids"], ["y"])
    state = empty_state(context, 2)
    # The state outgrows its room twice.
    for tokens in (3, 1, 1, 70, 1, 150, 2):
        state = step(context, model, state, ids_for(2, tokens))
        step(other, model, empty_state(other, 3), ids_for(3, tokens))
        library.m_reset_state(other.handle)

    before, y = context.read(), np.empty(1 << 20, np.float32)
    dims = {"b": 2, "n": 500, "past": context.length()}
    assert context.run(dims, {"ids": ids_for(2, 500) + 1}, y) == BAD_DATA
    assert context.run(dims | {"b": 1}, {"ids": ids_for(1, 500)}, y) == BAD_DIMS
    assert b"reset the state" in library.m_error()
    np.testing.assert_equal(context.read(), before)

    if kind == "recurs":
        assert context.cut(4) == BAD_ARGUMENT
    else:
        assert (context.cut(-1), context.cut(4), context.cut(9)) == (BAD_DIMS, 0, 0)
        assert context.length() == 4
        state = {name: array[:, :, :4].copy() for name, array in state.items()}
    for number, array in enumerate(state.values()):
        assert other.write(number, array) == 0
    assert other.write(0, floats(3)) == BAD_DIMS
    for each in (context, other):
        step(each, model, state, ids_for(2, 1))


def steps_of(model, *flags):
    profile = ("--json", "--profile", "--seconds", "0.01", "--dim=b=1")
    return json.loads(fusewright("bench", model, *profile, *flags).stdout)["profile"]["steps"]


def test_appending_moves_the_same_bytes_whatever_the_length(tmp_path):
    text = """(float[b, 2, n, 16] x, float[b, 2, past, 16] past_k) => (float[b, 2, ?, 16] next_k) {
        next_k = Concat<axis = 2>(past_k, x)
    }"""
    model = save_model(tmp_path, text)
    for past in (10, 100_000):
        steps = steps_of(model, *STATE, "--dim=n=1", f"--dim=past={past}")
        assert sum(step["bytes"] for step in steps) == 2 * (2 * 16 * 4)


@pytest.mark.parametrize("looked_up", ["x", "attended"])
def test_a_failed_call_has_overwritten_nothing(looked_up, tmp_path):
    model = save_model(tmp_path, SCATTERS % looked_up, opset=24)
    context = Context(model, link_model(model, *STATE))
    dims, y = {"b": 2, "room": 6}, np.empty((2, 2, 1, 16), np.float32)
    feed = {"x": floats(2, 2, 1, 16), "at": np.int64([1, 5]), "ids": np.int64([1, 0])}
    expected, cache = oracle(model, feed | {"past_k": np.zeros((2, 2, 6, 16), np.float32)})
    assert context.run(dims, feed, y) == 0
    np.testing.assert_allclose(y, expected, atol=1e-6)
    for bad in ({"ids": np.int64([0, 2])}, {"at": np.int64([0, 6])}):
        assert context.run(dims, feed | {"x": floats(2, 2, 1, 16)} | bad, y) == BAD_DATA
        np.testing.assert_equal(context.read(), {"past_k": cache})


@pytest.mark.parametrize("target", ["host", "gpu-emulator"])
@pytest.mark.parametrize("kind", ["appends", "recurs"])
def test_the_command_takes_and_gives_the_state(kind, target, tmp_path):
    model = save_model(tmp_path, MODELS[kind], opset=23)
    caches = {"past_k": floats(2, 2, 5, 16), "past_v": floats(2, 2, 5, 16)}
    state = caches if kind == "appends" else {"past_h": floats(2, 2, 16)}
    zeros = {name: np.zeros_like(a[:, :, :0] if a.ndim == 4 else a) for name, a in state.items()}
    ids = {"ids": ids_for(2, 1)}
    for given, meant in ((state, state), ({}, zeros)):
        got = run(model, ids | given, *STATE, "--target", target)
        for one, expected in zip(got, oracle(model, ids | meant), strict=True):
            np.testing.assert_allclose(one, expected, rtol=1e-4, atol=1e-5, strict=True)


def test_the_example_generates_what_onnx_runtime_does(tmp_path):
    model, state = save_decoder(tmp_path / "model.onnx"), "past_key_values.*=present.*"
    fusewright("compile", model, "-o", tmp_path, "--name", "lm", "--state", state)
    sources = (ROOT / "examples/generate.cpp", f"-I{tmp_path}", tmp_path / "liblm.a")
    shell("c++", "-std=c++20", "-Wall", "-Werror", *sources, "-lpthread", "-o", tmp_path / "run")
    tokens = shell(tmp_path / "run", tmp_path / "lm.weights", 40, 3, 1, 4).stdout.split()
    assert list(map(int, tokens)) == continuation(model, [3, 1, 4], 40)
    # Its checks come first, so it overwrites its caches with no copy.
    fusewright("explain", model, "--state", state, "--dump-dir", tmp_path / "dump")
    assert "copy" not in (tmp_path / "dump/steps.txt").read_text()


def test_a_step_after_the_prompt_allocates_nothing(tmp_path):
    model, state = save_decoder(tmp_path / "model.onnx"), "past_key_values.*=present.*"
    fusewright("compile", model, "-o", tmp_path, "--name", "lm", "--state", state)
    (tmp_path / "main.c").write_text(
        r"""#include <stdio.h>
        #include "lm.h"
        extern int allocations;
        static int64_t ids[100], mask[100];
        static float logits[100 * 50];
        int main(int argc, char** argv) {
          lm_model* model;
          lm_context* context;
          if (lm_open(argv[argc - 1], &model) || lm_create_context(model, &context)) return 1;
          if (lm_reserve_state(context, 100)) return 2;
          for (int i = 0; i < 100; ++i) mask[i] = 1;
          for (int length = 20; length <= 100; ++length) {
            const lm_dims dims = {.batch_size = 1, .sequence_length = length > 20 ? 1 : 20,
                                  .total_sequence_length = length};
            allocations = 0;
            if (lm_run(context, &dims, ids, mask, logits)) return 3;
            if (allocations > 0) printf("%d ", length);
          }
          return 0;
        }
        """
    )
    sources = (tmp_path / "main.c", f"-I{tmp_path}", tmp_path / "liblm.a", *COUNT_ALLOCATIONS)
    shell("cc", *sources, "-lm", "-o", tmp_path / "run")
    assert (
        shell(tmp_path / "run", tmp_path / "lm.weights", FUSEWRIGHT_NUM_THREADS=1).stdout == "20 "
    )


def test_the_other_commands_take_state(tmp_path):
    model, flags = save_model(tmp_path, MODELS["appends"], opset=23), ["--dim=b=1", "--dim=n=1"]
    flags += [*STATE, "--dim=past=9"]
    assert json.loads(fusewright("explain", model, *flags, "--json").stdout)["weights_bytes"] > 0
    assert "matches" in fusewright("verify", model, *flags, "--weights", "int4").stdout
    records = tmp_path / "records.jsonl"
    fusewright("tune", model, *flags, "--records", records, "--trials", 1, "--no-autoschedulers")
    assert {json.loads(line)["result"] for line in records.read_text().splitlines()} <= {
        "timed",
        "confirmed",
        "withdrawn",
    }
    assert records.read_text()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--state", "old_*=next_*"], 'no input matches the state "old_*"'),
        (["--state", "past_*=new_*"], 'no output "new_k"'),
        (["--state", "past_*=next_k"], "one * each"),
        (["--state", "ids=y"], "cannot be fed back"),
        (["--state", "past_k=next_k", "--state", "past_v=next_k"], "two inputs"),
        ([*STATE, "--dim", "past=4"], "cannot be fixed"),
        (
            [*STATE, "--shard", "auto", "--ranks", "2", "--dim=b=2", "--dim=n=1", "--dim=past=1"],
            "sharded",
        ),
    ],
)
def test_state_that_makes_no_sense(flags, words, tmp_path):
    model = save_model(tmp_path, MODELS["appends"], opset=23)
    command = ("compile", model, "-o", tmp_path, "--name", "m", *flags)
    assert words in fusewright(*command, status=1).stderr
