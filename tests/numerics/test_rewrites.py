"""Inputs on which a rewrite or a schedule could change an answer by more than rounding."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from harness import fusewright, run, save_model

TARGETS = [(), ("--target", "gpu-emulator")]


def with_weights(path, **weights):
    model = onnx.load(path)
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("target", TARGETS)
def test_16_bit_gemm_and_conv_round_once(tmp_path, target):
    model = save_model(
        tmp_path,
        """(float16[2, 41] a, float16[41, 3] b, float16[3] c, float16[1, 41, 2] x,
            float16[3, 41, 1] w)
        => (float16[2, 3] scaled, float16[2, 3] added, float16[1, 3, 2] y) {
            huge = Mul(a, a)
            scaled = Gemm <alpha = 0.0009765625> (huge, b)
            added = Gemm(a, b, c)
            y = Conv(x, w, c)
        }""",
    )
    shapes = {"a": (2, 41), "b": (41, 3), "c": (3,), "x": (1, 41, 2), "w": (3, 41, 1)}
    values = {"a": 101, "b": 1, "c": -4140, "x": 101, "w": 1}
    feed = {name: np.full(shape, values[name], np.float16) for name, shape in shapes.items()}
    scaled, added, y = run(model, feed, *target)
    np.testing.assert_array_equal(scaled, np.float16(10200 * 41 / 1024))
    np.testing.assert_array_equal(added, 1)
    np.testing.assert_array_equal(y, 1)


@pytest.mark.parametrize(
    ("ops", "constants"),
    [
        (("Mul", "Add", "Sub"), ([0.5, 2], 1.5 * 2**23, 1.5 * 2**23)),
        (("Mul", "Add", "Sub"), ([0.5, 2], 1.5 * 2**23, 1.5 * 2**23 - 7)),
        (("Mul", "Mul", "Div"), ([0.5, 2], 3e38, 3e38)),
        (("Mul", "Mul", "Div"), ([0.5, 2], 2.0**-148, 2.0**-148)),
    ],
)
def test_constant_steps_after_a_product_keep_their_roundings(tmp_path, ops, constants):
    text = """(float[4, 2] x) => (float[4, 2] y) {
        p = MatMul(x, w)  q = %s(p, a)  r = %s(q, b)  y = %s(r, c)
    }"""
    named = dict(zip("abc", (np.array(c, np.float32) for c in constants), strict=True))
    model = with_weights(save_model(tmp_path, text % ops), w=np.eye(2, dtype=np.float32), **named)
    x = expected = np.linspace(-3, 3, 8, dtype=np.float32).reshape(4, 2)
    functions = {"Mul": np.multiply, "Add": np.add, "Sub": np.subtract, "Div": np.divide}
    with np.errstate(all="ignore"):
        for op, constant in zip(ops, named.values(), strict=True):
            expected = functions[op](expected, constant)
    np.testing.assert_array_equal(run(model, {"x": x})[0], expected)


@pytest.mark.parametrize("target", TARGETS)
def test_the_lowest_integer_wraps_inside_a_fused_chain(tmp_path, target):
    text = "(int64[2] x) => (int64[2] y) <int64 ten = {10}> { a = Abs(x)  y = Mod(a, ten) }"
    x = np.array([-(2**63), -13])
    np.testing.assert_array_equal(run(save_model(tmp_path, text), {"x": x}, *target)[0], [2, 3])


def test_long_sums_do_not_drift(tmp_path):
    text = """(float[n] x, float[1, 200000] row) => (float total, float dot, float[1, 3] product) {
        total = ReduceSum <keepdims = 0> (x)
        dot = MatMul(x, x)
        product = MatMul(row, w)
    }"""
    model = with_weights(save_model(tmp_path, text), w=np.ones((200_000, 3), np.float32))
    x = np.full(16_000_000, 0.1, np.float32)
    total, dot, product = run(model, {"x": x, "row": x[None, :200_000]})
    np.testing.assert_allclose([total, dot, *product[0]], [1.6e6, 1.6e5, 2e4, 2e4, 2e4], rtol=1e-4)
    gram = "(float[n, 2] x) => (float[2, 2] y) {t = Transpose(x) y = MatMul(t, x)}"
    (y,) = run(save_model(tmp_path, gram), {"x": x.reshape(-1, 2)})
    np.testing.assert_allclose(y, 8e4, rtol=1e-4)
    flags = ("--shape", "f32[n]", "--dim", "n=3000000")
    assert "matches" in fusewright("verify", "op:sum_squares", *flags).stdout


@pytest.mark.parametrize("target", TARGETS)
def test_sigmoid_of_doubles(tmp_path, target):
    model = save_model(tmp_path, "(double[4] x) => (double[4] y) { y = Sigmoid(x) }")
    x = np.array([-700, -0.3, 2, np.inf])
    np.testing.assert_allclose(run(model, {"x": x}, *target)[0], 1 / (1 + np.exp(-x)), rtol=1e-14)
