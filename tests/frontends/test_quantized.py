"""Quantized models, and the element types and options that go with them."""

import ctypes
import json
import re
import sys

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

from harness import floats, fusewright, link_model, oracle, random, run, save_nodes, shell

node = helper.make_node


def explained(model, *flags):
    return json.loads(fusewright("explain", model, "--json", *flags).stdout)


def exactly(model, feed):
    return ReferenceEvaluator(str(model)).run(None, feed)


@pytest.mark.parametrize("kind", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"])
def test_every_fp8_number_and_every_halfway_point(kind, tmp_path):
    to = getattr(TensorProto, f"FLOAT8{kind.upper()}")
    every = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, f"float8_{kind}"))
    numbers = np.unique(every.astype(np.float32))
    numbers = numbers[np.isfinite(numbers)]
    halves = (numbers[1:] + numbers[:-1]) / 2
    beyond = numbers[-1] * np.float32([1.03, 1.04, 1.07, 1.08, 4, np.inf, -np.inf, np.nan])
    near = np.nextafter(halves, np.float32(np.inf)), np.nextafter(halves, np.float32(-np.inf))
    feed = {"x": np.concatenate([numbers, halves, *near, beyond])}
    nodes = [node("Cast", ["every"], ["decoded"], to=TensorProto.FLOAT)]
    for saturate in (0, 1):
        nodes.append(node("Cast", ["x"], [f"n{saturate}"], to=to, saturate=saturate))
        nodes.append(node("Cast", [f"n{saturate}"], [f"y{saturate}"], to=TensorProto.FLOAT))
    model = save_nodes(tmp_path, nodes, feed, {"every": every}, ["decoded", "y0", "y1"])
    decoded, overflowing, saturated = run(model, feed)
    np.testing.assert_array_equal(decoded, every.astype(np.float32))
    np.testing.assert_array_equal(overflowing, feed["x"].astype(every.dtype).astype(np.float32))
    clipped = feed["x"].clip(numbers[0], numbers[-1])
    np.testing.assert_array_equal(saturated, clipped.astype(every.dtype).astype(np.float32))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn])
def test_narrow_types_inside_a_model(dtype, tmp_path):
    """The odd extents leave half a byte, and the type must pass through the Transpose."""
    zeros = np.zeros((2, 5)) if dtype == ml_dtypes.float8_e4m3fn else random.integers(0, 4, (2, 5))
    constants = {
        "w": random.integers(0, 8, (7, 5)).astype(dtype),
        "scale": np.abs(floats(5, 2)) / 4 + 0.1,
        "zero": zeros.astype(dtype),
    }
    blocks = {"axis": 1, "block_size": 4}
    nodes = [
        node("Transpose", ["zero"], ["turned"]),
        node("QuantizeLinear", ["x", "scale", "turned"], ["q"], **blocks),
        node("DequantizeLinear", ["q", "scale", "turned"], ["y"], **blocks),
        node("Transpose", ["w"], ["rows"]),
        node("DequantizeLinear", ["rows", "scale", "turned"], ["z"], **blocks),
    ]
    feed = {"x": 4 * floats(5, 7)}
    model = save_nodes(tmp_path, nodes, feed, constants, ["y", "z"])
    for got, expected in zip(run(model, feed), exactly(model, feed), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_a_narrow_output_is_refused_by_name(tmp_path):
    feed = {"x": floats(3)}
    path = save_nodes(tmp_path, [node("Cast", ["x"], ["y"], to=TensorProto.INT4)], feed)
    model = onnx.load(path)
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.INT4
    onnx.save(model, path)
    assert "int4 is supported only inside a model" in run(path, feed, status=1)


def small_cnn(folder):
    """A stem, a pool, an inverted residual, a grouped convolution and a classifier."""
    shapes = {"a": (24, 3, 3, 3), "b": (40, 24, 1, 1), "c": (40, 1, 3, 3), "d": (24, 40, 1, 1)}
    shapes |= {"e": (16, 12, 3, 3), "f": (10, 16)}
    constants = {
        name: floats(*shape) / np.float32(np.prod(shape[1:]) ** 0.5)
        for name, shape in shapes.items()
    }
    constants |= {f"{name}b": floats(shape[0]) / 4 for name, shape in shapes.items()}
    same = {"pads": [1] * 4}
    nodes = [
        node("Conv", ["x", "a", "ab"], ["stem"], **same),
        node("MaxPool", ["stem"], ["pooled"], kernel_shape=[3, 3], strides=[2, 2], **same),
        node("Conv", ["pooled", "b", "bb"], ["wide"]),
        node("Relu", ["wide"], ["active"]),
        node("Conv", ["active", "c", "cb"], ["mixed"], group=40, **same),
        node("Conv", ["mixed", "d", "db"], ["narrow"]),
        node("Add", ["narrow", "pooled"], ["sum"]),
        node("Conv", ["sum", "e", "eb"], ["grouped"], group=2, dilations=[2, 1]),
        node("GlobalAveragePool", ["grouped"], ["mean"]),
        node("Flatten", ["mean"], ["flat"]),
        node("Gemm", ["flat", "f", "fb"], ["y"], transB=1),
    ]
    feed = {"x": floats(2, 3, 21, 18)}
    return save_nodes(folder, nodes, feed, constants, ["sum", "y"]), feed


@pytest.mark.parametrize(
    ("layout", "activations", "weights", "target"),
    [
        ("QDQ", "QUInt8", "QInt8", "host"),
        ("QDQ", "QInt8", "QInt8", "host"),
        ("QOperator", "QUInt8", "QUInt8", "host"),
        ("QDQ", "QUInt8", "QInt8", "gpu-emulator"),
    ],
)
def test_a_statically_quantized_network_stays_integer(
    layout, activations, weights, target, tmp_path
):
    source, feed = small_cnn(tmp_path)

    class Calibration(quantization.CalibrationDataReader):
        feeds = iter([feed])

        def get_next(self):
            return next(self.feeds, None)

    model = tmp_path / "quantized.onnx"
    quantization.quantize_static(
        source,
        model,
        Calibration(),
        quant_format=quantization.QuantFormat[layout],
        per_channel=weights == "QInt8",
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[weights],
    )
    groups = explained(model, "--target", target)["groups"]
    assert sum(group["instruction"] is not None for group in groups) >= 4
    assert all(re.match("[ui]8|i32", each) for group in groups[:4] for each in group["outputs"])
    if (layout, target) == ("QDQ", "host"):
        assert "runs as a reduction" not in fusewright("explain", model).stdout

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(model, options).run(None, feed)
    for got, wanted in zip(run(model, feed, "--target", target), expected, strict=True):
        step = np.ptp(wanted) / 200
        assert np.abs(got - wanted).max() <= 2 * step
        assert np.mean(np.abs(got - wanted) > 1e-5) < 0.1


def test_verify_takes_a_dynamically_quantized_network(tmp_path):
    source, _ = small_cnn(tmp_path)
    model = tmp_path / "quantized.onnx"
    quantization.quantize_dynamic(source, model, weight_type=quantization.QuantType.QUInt8)
    assert "relative error" in fusewright("verify", model).stdout


def layer(folder):
    feed = {"x": floats(5, 256)}
    nodes = [node("MatMul", ["x", "w"], ["y"])]
    return save_nodes(folder, nodes, feed, {"w": floats(256, 256)}), feed


@pytest.mark.parametrize(
    ("flags", "bits", "least", "most"),
    [
        ("--weights f16", 16, 1e-4, 4e-4),
        ("--weights int4", 4.5, 0.05, 0.12),
        ("--weights int8 --precision int8", 8.5, 4e-3, 1e-2),
        ("--precision bf16", 16, 1e-3, 4e-3),
        ("--precision int8", 32, 0, 1e-6),
    ],
)
def test_verify_reports_what_narrowing_costs(flags, bits, least, most, tmp_path):
    model, _ = layer(tmp_path)
    report = fusewright("verify", model, *flags.split()).stdout
    assert least <= float(re.search(r'"y": relative error (\S+),', report)[1]) < most
    assert explained(model, *flags.split())["weights_bytes"] == 256 * 256 * bits / 8


CALL = """
import ctypes, sys
import numpy as np
folder = sys.argv[1]
library, handle, context = ctypes.CDLL(folder + "/m.so"), ctypes.c_void_p(), ctypes.c_void_p()
assert library.m_open((folder + "/m.weights").encode(), ctypes.byref(handle)) == 0
assert library.m_create_context(handle, ctypes.byref(context)) == 0
x, y = np.load(folder + "/x.npy"), np.zeros((21, 70), np.int32)
assert library.m_run(context, *(ctypes.c_void_p(a.ctypes.data) for a in (x, y))) == 0
np.save(folder + "/y.npy", y)
"""


@pytest.mark.unsanitized
def test_a_portable_library_has_every_instruction_and_chooses_at_run_time(tmp_path):
    x = random.choice(np.uint8([255, 255, 0, 3]), (21, 333))
    w = random.choice(np.int8([-128, -128, 127, 5]), (333, 70))
    model = save_nodes(tmp_path, [node("MatMulInteger", ["x", "w"], ["y"])], {"x": x}, {"w": w})
    assert isinstance(link_model(model, "--target", "x86-64"), ctypes.CDLL)
    listing = shell("objdump", "-d", "--no-show-raw-insn", tmp_path / "m.so").stdout
    for pattern in (
        r"ldtilecfg",
        r"tdpbusd %tmm6,%tmm4,%tmm0",
        r"tdpbf16ps %tmm7,%tmm5,%tmm3",
        r"vpdpbusd %zmm",
        r"\{vex\} vpdpbusd %ymm",
        r"vdpbf16ps %zmm",
        r"vpmaddwd %ymm",
    ):
        assert re.search(pattern, listing), pattern
    np.save(tmp_path / "x.npy", x)
    for isa in ("baseline", "avx2", "avx_vnni", "avx512", "avx512_vnni", "amx"):
        shell(sys.executable, "-c", CALL, tmp_path, FUSEWRIGHT_MAX_ISA=isa)
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x.astype(np.int32) @ w)


def test_int4_data_need_not_be_raw(tmp_path):
    feed = {"x": floats(3)}
    nodes = [node("DequantizeLinear", ["w", "x"], ["y"], axis=0)]
    path = save_nodes(tmp_path, nodes, feed)
    model = onnx.load(path)
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, [3], [-8, 7, -1]))
    assert not model.graph.initializer[0].raw_data
    onnx.save(model, path)
    levels = numpy_helper.to_array(model.graph.initializer[0]).astype(np.float32)
    np.testing.assert_array_equal(run(path, feed)[0], levels * feed["x"])


@pytest.mark.parametrize("kind", [np.uint8, np.int8])
@pytest.mark.parametrize(("step", "zero"), [(0.3, 7), (0.31, 7), (0.3, 9)])
def test_a_transpose_between_equal_parameters_moves_the_levels(kind, step, zero, tmp_path):
    nodes = [
        node("DequantizeLinear", ["x", "s", "z"], ["real"]),
        node("Transpose", ["real"], ["moved"]),
        node("QuantizeLinear", ["moved", "t", "w"], ["y"]),
    ]
    constants = {"s": np.float32(0.3), "z": kind(7), "t": np.float32(step), "w": kind(zero)}
    feed = {"x": np.arange(256).astype(kind).reshape(8, 32)}
    model = save_nodes(tmp_path, nodes, feed, constants)
    np.testing.assert_array_equal(run(model, feed)[0], exactly(model, feed)[0], strict=True)
    fusewright("compile", model, "-o", tmp_path, "--name", "m", "--dump-dir", tmp_path / "dump")
    (graph,) = (tmp_path / "dump").glob("*-integer_arithmetic.txt")
    if kind is np.uint8:
        assert ("round_to_levels" in graph.read_text()) == ((step, zero) != (0.3, 7))


@pytest.mark.parametrize(("to", "step"), [("BFLOAT16", 0.0123), ("FLOAT16", 600)])
def test_levels_change_on_a_trip_through_16_bits(to, step, tmp_path):
    nodes = [
        node("DequantizeLinear", ["x", "s", "z"], ["real"]),
        node("Cast", ["real"], ["narrow"], to=getattr(TensorProto, to)),
        node("Cast", ["narrow"], ["wide"], to=TensorProto.FLOAT),
        node("QuantizeLinear", ["wide", "s", "z"], ["y"]),
    ]
    feed = {"x": np.arange(256, dtype=np.uint8)}
    model = save_nodes(tmp_path, nodes, feed, {"s": np.float32(step), "z": np.uint8(0)})
    (expected,) = oracle(model, feed)
    assert (expected != feed["x"]).any()
    np.testing.assert_array_equal(run(model, feed)[0], expected)
