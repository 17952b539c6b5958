"""Elementwise ops, and those that make tensors. As in PyTorch, 16-bit floats compute in f32."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ...graph import Value
from ..lowering import RULES, Use, lowers, require
from ..symbolic import dtype_of


def opmath(dtype: str) -> str:
    return {"f16": "f32", "bf16": "f32", "bool": "u8"}.get(dtype, dtype)


def where(condition: Value, a: Any, b: Any) -> Value:
    return condition.call("where", a, b)


def elementwise(names: str, function: Callable[..., Value], operands: int = 1) -> None:
    """`function` gets so many arguments as values of the result's type, and the rest unchanged."""

    @lowers(*names.split())
    def rule(use: Use, *arguments: Any) -> Value:
        first = [x if x is None else use.value(x, opmath(use.dtype)) for x in arguments[:operands]]
        return function(*first, *arguments[operands:])


def named(op: str) -> Callable[..., Value]:
    return lambda x, *others: x.call(op, *others)


def is_float(x: Value) -> bool:
    return "f" in x.dtype


def truncate(x: Value) -> Value:
    return where(x < 0, x.call("ceil"), x.call("floor")) if is_float(x) else x


def clamp(x: Value, low: Value | None, high: Value | None = None) -> Value:
    x = x if low is None else x.call("maximum", low)
    return x if high is None else x.call("minimum", high)


def times(x: Value, factor: Any) -> Value:
    if isinstance(factor, Value):
        return x * factor.cast(x.dtype)
    return x if factor == 1 else x * factor


def floor_divide(a: Value, b: Value) -> Value:
    rest = a.call("fmod", b)
    is_short = (~is_zero(rest)).call("logical_and", (rest < 0).call("logical_xor", b < 0))
    if not is_float(a):
        return a / b - is_short.cast(a.dtype)
    # This is Python's way, which is exact where the rounded quotient is not.
    quotient = ((a - rest) / b - is_short.cast(a.dtype)).call("round")
    return where(is_zero(b), a / b, quotient)


def is_zero(x: Value) -> Value:
    return x.call("equal", 0)


@lowers(
    "div.Tensor",
    "div.Scalar",
    "div.Tensor_mode",
    "div.Scalar_mode",
    "true_divide.Tensor",
)
def divide(use: Use, dividend: Any, divisor: Any, mode: str | None = None) -> Value:
    a, b = (use.value(x, opmath(use.dtype)) for x in (dividend, divisor))
    if mode != "trunc":
        return floor_divide(a, b) if mode else a / b
    # PyTorch truncates the rounded quotient, unless it divides by one number.
    is_rounded = isinstance(divisor, Value) and any(extent != 1 for extent in divisor.shape)
    return truncate((a / b).cast(use.dtype) if is_rounded else a / b)


def power(x: Value, exponent: Any) -> Value:
    if not isinstance(exponent, int | float) or not is_float(x):
        return x.call("pow", exponent.cast(x.dtype) if isinstance(exponent, Value) else exponent)
    if abs(exponent) == 0.5:
        return x.call("sqrt") if exponent > 0 else x.call("sqrt").call("reciprocal")
    if exponent in (1, 2, 3):
        return x if exponent == 1 else x * power(x, exponent - 1)
    return x.call("pow", float(exponent))


def elu(x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    return where(x > 0, times(x, scale), times(x, input_scale).call("expm1") * (alpha * scale))


def softplus(x: Value, beta: float, threshold: float) -> Value:
    return where(times(x, beta) > threshold, x, times(times(x, beta).call("softplus"), 1 / beta))


SAME_NAMES = """abs acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log1p mish
    reciprocal relu sigmoid sin sinh sqrt tan tanh"""
for name in SAME_NAMES.split():
    elementwise(name, named(name))


def rounding(op: str) -> Callable[[Value], Value]:
    return lambda x: x.call(op) if is_float(x) else x


for name in ("ceil", "floor", "round"):
    elementwise(name, rounding(name))
elementwise("trunc", truncate)
elementwise("neg", named("negative"))
elementwise("sign", lambda x: (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype))
elementwise("rsqrt", lambda x: power(x, -0.5))
elementwise("log2", lambda x: x.call("log") / math.log(2))
elementwise("log10", lambda x: x.call("log") / math.log(10))
elementwise("exp2", lambda x: x.graph.call("pow", 2, x))
elementwise("silu", named("swish"))
elementwise("hardswish", named("hard_swish"))
elementwise("hardsigmoid", lambda x: x.call("hard_sigmoid", alpha=1 / 6, beta=0.5))
elementwise("gelu", lambda x, form: x.call("gelu_tanh" if form == "tanh" else "gelu"))
elementwise("leaky_relu", lambda x, slope: x.call("leaky_relu", alpha=float(slope)))
elementwise("elu", elu)
elementwise("softplus", softplus)
elementwise("add.Tensor add.Scalar", lambda a, b, alpha: a + times(b, alpha), 2)
elementwise("sub.Tensor sub.Scalar", lambda a, b, alpha: a - times(b, alpha), 2)
elementwise("mul.Tensor mul.Scalar", named("multiply"), 2)
elementwise("floor_divide", floor_divide, 2)
elementwise("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", named("remainder"), 2)
elementwise("fmod.Tensor fmod.Scalar", named("fmod"), 2)
elementwise("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", power)
elementwise("maximum clamp_min clamp_min.Tensor", named("maximum"), 2)
elementwise("minimum clamp_max clamp_max.Tensor", named("minimum"), 2)
elementwise("clamp clamp.Tensor hardtanh", clamp, 3)


def bitwise(kind: str) -> None:
    @lowers(*(f"bitwise_{kind}.{each}" for each in ("Tensor", "Scalar")))
    def on_bits(use: Use, a: Value, b: Any) -> Value:
        op = f"logical_{kind}" if use.dtype == "bool" else f"bitwise_{kind}"
        return a.cast(use.dtype).call(op, use.value(b, use.dtype))

    @lowers(f"logical_{kind}")
    def on_truth(use: Use, a: Value, b: Value) -> Value:
        return a.cast("bool").call(f"logical_{kind}", b.cast("bool"))


def comparison(name: str, function: Callable[[Value, Value], Value]) -> None:
    @lowers(f"{name}.Tensor", f"{name}.Scalar")
    def rule(use: Use, a: Value, b: Any) -> Value:
        # A symbolic number promotes as any number of its kind does.
        kinds = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
        dtype = dtype_of(torch.result_type(*(kinds.get(type(x), x) for x in use.fakes)))
        dtype = "u8" if dtype == "bool" else dtype
        return function(a.cast(dtype), use.value(b, dtype))


for name in ("and", "or", "xor"):
    bitwise(name)
for name, op in {"eq": "equal", "lt": "less", "le": "less_equal", "gt": "greater"}.items():
    comparison(name, named(op))
comparison("ge", named("greater_equal"))
comparison("ne", lambda a, b: ~a.call("equal", b))


@lowers("logical_not")
def logical_not(use: Use, x: Value) -> Value:
    return ~x.cast("bool")


@lowers("bitwise_not")
def bitwise_not(use: Use, x: Value) -> Value:
    return ~x


@lowers("isnan")
def isnan(use: Use, x: Value) -> Value:
    return x.call("isnan") if is_float(x) else use.value(False, "bool")


@lowers("isinf")
def isinf(use: Use, x: Value) -> Value:
    return x.call("abs").call("equal", math.inf) if is_float(x) else use.value(False, "bool")


@lowers("where.self")
def select(use: Use, condition: Value, a: Any, b: Any) -> Value:
    return where(condition.cast("bool"), use.value(a, use.dtype), use.value(b, use.dtype))


@lowers("_to_copy", "clone", "lift_fresh_copy")
def convert(use: Use, x: Value, *_: Any) -> Value:
    return x


# With dynamic shapes PyTorch makes tensors of Python's floats, and converts them with this.
RULES["prims.convert_element_type.default"] = convert


@lowers("copy")
def copy(use: Use, _: Value, source: Value, *__: Any) -> Value:
    return source


@lowers("full", "full_like", "fill.Scalar", "fill.Tensor")
def full(use: Use, _: Any, value: Any, *__: Any) -> Value:
    return use.value(value, use.dtype)


@lowers("scalar_tensor")
def scalar_tensor(use: Use, value: Any, *_: Any) -> Value:
    return use.value(value, use.dtype)


@lowers("empty.memory_format", "empty_permuted", "empty_strided")
def empty(use: Use, *_: Any) -> Value:
    return use.value(0, use.dtype)


@lowers("arange.start_step")
def arange(use: Use, start: Any, _: Any, step: Any, *__: Any) -> Value:
    is_whole = not any(isinstance(x, float | torch.SymFloat) for x in use.fakes[:3])
    require(is_whole or "f" in use.dtype, "it counts in fractions, but gives integers")
    dtype = "i64" if is_whole else "f64"
    steps = times(use.graph.call("arange", count=use.shape).cast(dtype), step)
    return steps if start == 0 else steps + use.value(start, dtype)
