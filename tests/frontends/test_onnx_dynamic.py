"""Ranks, sizes and sequences that depend on the call. Each model is compiled once for all sizes."""

import ctypes

import numpy as np
import pytest

from harness import check_against_oracle, floats, fusewright, link_model, run, save_model

CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 last = {-1},
    int64[1] first = {0}, int64[1] second = {1},
    int64[1] flat = {-1}, bool yes = {1}, float half = {0.5}>"""


def appending(item, join):
    return f"""n = Shape<end = 1>(x) trips = Squeeze(n) none = SequenceEmpty()
        all = Loop(trips, yes, none) <body = b (int64 i, bool c, seq(float[]) s)
            => (bool d, seq(float[]) t) {{ d = Identity(c) {item} t = SequenceInsert(s, item) }}>
        {join}"""


PREFIX = "j = Add(i, one) end = Unsqueeze(j, first) item = Slice(x, first, end, second)"
# Each has the input x, of shape [n, m].
CASES = {
    "squeeze if one": """m = Shape<start = 1>(x) c = Equal(m, second)
        s = If(c) <then_branch = a () => (float[] p) {p = Squeeze(x, second)},
                   else_branch = b () => (float[] q) {q = Identity(x)}>
        e = Exp(s) other = Reshape(x, flat) f = Reshape(e, flat) y = Add(f, other)""",
    "squeeze all": "s = Squeeze(x) r = Relu(s) shape = Shape(x) y = Reshape(r, shape)",
    "squeeze by data": """p = Greater(x, half) w = NonZero(p) s = Squeeze(w) f = Reshape(s, flat)
        y = Cast<to = 1>(f)""",
    "computed scales": """s = Shape(x) g = Add(s, second) a = Cast<to = 1>(g) b = Cast<to = 1>(s)
        r = Div(a, b) q = Add(r, half) y = Resize<mode = "linear">(x, "", q)""",
    "halves": """s = Shape(x) f = Cast<to = 1>(s) h = Mul(f, half) u = Ceil(h) d = Floor(h)
        from = Cast<to = 7>(d) to = Cast<to = 7>(u) y = Slice(x, from, to)""",
    "negative thirds": """s = Shape(x) n = Neg(s) f = Cast<to = 1>(n)
        t = Constant<value_float = 3.0>() q = Div(f, t)
        from = Cast<to = 7>(q) y = Slice(x, from, s)""",
    "aspect ratio": """sizes = Constant<value_ints = [7, 9]>()
        y = Resize<keep_aspect_ratio_policy = "not_larger">(x, "", "", sizes)""",
    "computed step": """n = Shape<end = 1>(x) step = Neg(n) end = Constant<value_ints = [-100]>()
        y = Slice(x, flat, end, second, step)""",
    "unbind": """s = SplitToSequence<keepdims = 0>(x) a = SequenceAt(s, last)
        b = ConcatFromSequence<axis = 1, new_axis = 1>(s) c = Unsqueeze(a, second) y = Add(b, c)""",
    "chunks": """s = SplitToSequence<axis = 1>(x, two) a = SequenceAt(s, last) n = SequenceLength(s)
        f = Cast<to = 1>(n) y = Mul(a, f)""",
    "edited list": """a = Neg(x) b = Exp(x) s = SequenceConstruct(x, a)
        t = SequenceInsert(s, b, one) u = SequenceErase(t, zero)
        v = SequenceMap(u, half) <body = m (float[] p, float h) => (float[] q)
        {q = Mul(p, h)}> y = ConcatFromSequence<axis = 1>(v)""",
    "stack in a loop": appending(
        "item = Gather(x, i)", "y = ConcatFromSequence<axis = 1, new_axis = 1>(all)"
    ),
    "ragged concat": appending(PREFIX, "y = ConcatFromSequence<axis = 1>(all)"),
    "ragged item": appending(PREFIX, "y = SequenceAt(all, last)"),
    "sequence from a branch": """t = ReduceSum<keepdims = 0>(x) c = Greater(t, half)
        s = If(c) <then_branch = a () => (seq(float[]) p) {p = SequenceConstruct(x, x)},
                   else_branch = b () => (seq(float[]) q) {n = Neg(x) q = SequenceConstruct(n)}>
        y = ConcatFromSequence<axis = 0>(s)""",
    "optional": """o = Optional(x) c = OptionalHasElement(o)
        y = If(c) <then_branch = a () => (float[] p) {p = OptionalGetElement(o)},
                   else_branch = b () => (float[] q) {q = Neg(x)}>""",
}


@pytest.mark.parametrize("name", CASES)
def test_model(tmp_path, name):
    model = save_model(tmp_path, f"(float[n, m] x) => (float[] y) {CONSTANTS} {{{CASES[name]}}}")
    for shape in (3, 5), (4, 1), (1, 1), (1, 6):
        check_against_oracle(model, {"x": floats(*shape)})


def test_same_padding_that_is_computed_in_floats_keeps_its_sizes_symbolic(tmp_path):
    """As timm pads the layers of TensorFlow's models."""
    layer = """s{0} = Shape<start = 2>(x{0}) f{0} = Cast<to = 1>(s{0}) h{0} = Div(f{0}, stride)
        c{0} = Ceil(h{0}) n{0} = Cast<to = 7>(c{0}) m{0} = Mul(n{0}, two) e{0} = Sub(m{0}, s{0})
        t{0} = Add(e{0}, one) p{0} = Max(t{0}, zero) b{0} = Div(p{0}, two) a{0} = Sub(p{0}, b{0})
        pads{0} = Concat<axis = 0>(none, b{0}, none, a{0}) padded{0} = Pad(x{0}, pads{0})
        x{1} = Conv<strides = [2, 2]>(padded{0}, taps)"""
    layers = " ".join(layer.format(i, i + 1) for i in range(6))
    constants = """<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[2] none = {0, 0},
        float stride = {2}, float[1, 1, 3, 3] taps = {1, -1, 0.5, 0, 1, -0.5, 0.25, -1, 1}>"""
    model = save_model(tmp_path, f"(float[1, 1, h, w] x0) => (float[] x6) {constants} {{{layers}}}")
    for size in (1, 1), (64, 65), (131, 70):
        check_against_oracle(model, {"x0": floats(1, 1, *size)})
    assert "((h + 63) / 64), ((w + 63) / 64)" in fusewright("explain", model).stdout


def test_what_a_slice_leaves_out_of_a_list_of_sizes_may_be_negative(tmp_path):
    model = save_model(
        tmp_path,
        """(float[3] x) => (float[] y) <int64[1] from = {1}, int64[1] to = {3}>
        {all = Cast<to = 7>(x) sizes = Slice(all, from, to) y = ConstantOfShape(sizes)}""",
    )
    check_against_oracle(model, {"x": np.float32([-1, 4, 5])})


def test_the_rank_of_an_output_is_that_for_the_sizes_at_hand(tmp_path):
    model = save_model(tmp_path, "(float[n, 1, 3] x) => (float[] y) {y = Squeeze(x)}")
    for count in 1, 2:
        check_against_oracle(model, {"x": floats(count, 1, 3)})
    for flags, declared in ((), "f32[n, 3]"), (("--dim", "n=1"), "f32[3]"):
        fusewright("compile", model, "-o", tmp_path, "--name", "m", *flags)
        assert declared in (tmp_path / "m.h").read_text()
    library, handle, context = link_model(model), ctypes.c_void_p(), ctypes.c_void_p()
    assert library.m_open(None, ctypes.byref(handle)) == 0
    assert library.m_create_context(handle, ctypes.byref(context)) == 0
    assert library.m_run(context, np.int64([1]).ctypes, floats(3).ctypes, floats(3).ctypes) != 0
    assert b"gives another rank for these values of n" in library.m_error()


def test_a_sequence_is_no_operand_of_other_ops(tmp_path):
    model = save_model(
        tmp_path, "(float[2] x) => (float[] y) {s = SequenceConstruct(x) y = Neg(s)}"
    )
    assert "a sequence or an empty optional" in run(model, {"x": floats(2)}, status=1)


def test_a_batch_norm_in_training_mode_uses_the_statistics_of_its_batch(tmp_path):
    x = floats(4, 2, 5)
    text = """(float[n, 2, 5] x) => (float[] y, float[] m, float[] v) <float[2] w = {1, 2}> {
        y, m, v = BatchNormalization<training_mode = 1, momentum = 0.75>(x, w, w, w, w)}"""
    y, mean, variance = run(save_model(tmp_path, text), {"x": x})
    w = np.float32([1, 2])
    normal = (x - x.mean((0, 2))[:, None]) / np.sqrt(x.var((0, 2))[:, None] + 1e-5)
    np.testing.assert_allclose(y, (normal + 1) * w[:, None], atol=1e-5)
    np.testing.assert_allclose(mean, 0.75 * w + 0.25 * x.mean((0, 2)), atol=1e-5)
    np.testing.assert_allclose(variance, 0.75 * w + 0.25 * x.var((0, 2)), atol=1e-5)


def test_old_opsets(tmp_path):
    x = floats(2, 3, 4)
    text = """(float[2, 3, 4] x) => (float[] y) <float[3] w = {1, 2, 3}> {
        a = Mul<broadcast = 1, axis = 1, consumed_inputs = [0]>(x, w) b = PRelu(a, w)
        c = Dropout<is_test = 1>(b) d = Concat(c, x) y = Reshape<shape = [0, -1]>(d)}"""
    w = np.float32([[1], [2], [3]])
    expected = np.concatenate([np.where(x < 0, x * w * w, x * w), x], 1).reshape(2, -1)
    np.testing.assert_array_equal(run(save_model(tmp_path, text, 1), {"x": x})[0], expected)
    training = save_model(tmp_path, "(float[2, 3, 4] x) => (float[] y) {y = Dropout(x)}", 6)
    assert "training mode" in run(training, {"x": x}, status=1)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_inputs(tmp_path, save):
    model = save_model(tmp_path, "(float[n] a, float[n] b) => (float[n] y) {y = Sub(a, b)}")
    a, b, both, one = floats(5000), floats(5000), tmp_path / "both.npz", tmp_path / "one.npz"
    save(both, a=a, b=b)
    save(one, b)
    for flags in ("--input", both), ("--input", f"a={both}", "--input", f"b={one}"):
        np.testing.assert_array_equal(run(model, {}, *flags)[0], a - b)
    assert 'has no array "c", but a, b' in run(model, {}, "--input", f"c={both}", status=1)
    whole = both.read_bytes()
    for place in range(len(whole) // 4, len(whole) // 4 + 40):
        both.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        assert "damaged" in run(model, {}, "--input", both, status=1)


@pytest.mark.parametrize("cached", [True, False])
def test_the_inputs_of_the_other_branch_may_be_dummies(cached, tmp_path):
    text = """(float[b, n] fresh, float[b, n] past, float[b, 1] x, bool cached) => (float[] y) {
        y = If(cached) <then_branch = t () => (float[] p) {p = Add(past, x)},
                        else_branch = e () => (float[] q) {q = Mul(fresh, x)}>}"""
    model, x = save_model(tmp_path, text), floats(2, 1)
    feed = {"fresh": floats(2, 5), "past": floats(2, 3 * cached), "cached": np.array(cached)}
    (y,) = run(model, feed | {"x": x})
    np.testing.assert_array_equal(y, feed["past"] + x if cached else feed["fresh"] * x)
