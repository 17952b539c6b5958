"""Models as ONNX Runtime's own tools quantize and optimize them. The weights are downloaded."""

import logging
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import timm
import torch
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer

Feed = dict[str, NDArray[Any]]
logging.disable(logging.WARNING)


def text(batch: int, length: int) -> Feed:
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def pictures(batch: int) -> Feed:
    """Blurred noise drives a trained network more like a photograph than white noise does."""
    coarse = torch.randn(batch, 3, 14, 14, generator=torch.Generator().manual_seed(0))
    return {"image": torch.nn.functional.interpolate(coarse, 224, mode="bicubic").numpy()}


def published(file: str, path: Path) -> None:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), path)


def classifier(name: str, path: Path) -> None:
    network = timm.create_model(name, pretrained=True).eval()
    example = (torch.from_numpy(pictures(2)["image"]),)
    axes = {"image": {0: "batch"}}
    torch.onnx.export(
        network, example, path, input_names=["image"], dynamic_axes=axes, dynamo=False
    )


def base(name: str, path: Path, opset: int | None = None) -> onnx.ModelProto:
    """The model that the one at `path` is made from."""
    model = onnx.load(model_file(name, path.parent))
    if opset:
        model = onnx.version_converter.convert_version(model, opset)
        model.ir_version = max(model.ir_version, 10)
    return model


def static_int8(name: str, feed: Feed, path: Path, ops: list[str] | None = None) -> None:
    class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
        get_next = staticmethod(partial(next, iter([feed]), None))

    quantization.quantize_static(
        base(name, path, 21 if name == "minilm" else None),
        path,
        Calibration(),
        op_types_to_quantize=ops,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def four_bits(layout: Any, path: Path) -> None:
    model = base("minilm", path, 21 if layout == quantization.QuantFormat.QDQ else None)
    quantizer = MatMulNBitsQuantizer(
        model, block_size=32, is_symmetric=True, accuracy_level=4, quant_format=layout
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def half(path: Path) -> None:
    onnx.save(float16.convert_float_to_float16(base("minilm", path), keep_io_types=True), path)


def optimized(path: Path) -> None:
    source = str(model_file("minilm", path.parent))
    fused = optimizer.optimize_model(source, "bert", num_heads=12, hidden_size=384, opt_level=0)
    fused.save_model_to_file(str(path))


RECIPES: dict[str, Callable[[Path], None]] = {
    "minilm": partial(published, "model.onnx"),
    "minilm-int8": partial(published, "model_quantized.onnx"),
    # Quantizing every op would include the mask, whose range leaves no levels for the scores.
    "minilm-qdq": lambda path: static_int8("minilm", text(8, 128), path, ["MatMul", "Gather"]),
    "minilm-f16": half,
    "minilm-q4": partial(four_bits, quantization.QuantFormat.QOperator),
    "minilm-q4-qdq": partial(four_bits, quantization.QuantFormat.QDQ),
    "minilm-optimized": optimized,
    "resnet50": partial(classifier, "resnet50.a1_in1k"),
    "resnet50-qdq": lambda path: static_int8("resnet50", pictures(8), path),
    "mobilenetv2": partial(classifier, "mobilenetv2_100.ra_in1k"),
    "mobilenetv2-qdq": lambda path: static_int8("mobilenetv2", pictures(8), path),
}


def model_file(name: str, folder: Path) -> Path:
    path = folder / f"{name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part.onnx")
        RECIPES[name](unfinished)
        unfinished.rename(path)
    return path
