"""The models and the small graphs that are timed. Their ONNX files are made once, and kept."""

import functools
import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from make_dlrm import DENSE_FEATURES, FULL_ROWS, Builder, make_dlrm
from work import Work, aligned, fresh_ids, normal, random


class Wrapped(torch.nn.Module):  # type: ignore[misc]
    """A function as a module, which has the weights of `net`."""

    def __init__(self, function: Callable[..., Any], net: Any = None) -> None:
        super().__init__()
        self.function, self.net = function, net
        self.eval()

    def forward(self, *inputs: Any) -> Any:
        return self.function(self.net, *inputs) if self.net else self.function(*inputs)


def exported(path: Path, module: Any, inputs: dict[str, Any], batched: int = 1) -> Path:
    """The first axis of the first `batched` inputs is the dim `batch`."""
    if not path.exists():
        example = [torch.from_numpy(array) for array in inputs.values()]
        example[:batched] = [torch.cat([x[:1]] * 2) for x in example[:batched]]
        axes = [{0: "batch"} if i < batched else None for i in range(len(example))]
        torch.onnx.export(
            module,
            tuple(example),
            path,
            input_names=list(inputs),
            dynamic_shapes=(tuple(axes),),
            opset_version=20,
            verbose=False,
        )
    return path


@functools.cache
def weights_of(path: Path) -> Any:
    tensors = onnx.load(path).graph.initializer
    buffers = torch.nn.Module()
    for tensor in tensors:
        buffers.register_buffer(
            tensor.name.replace(".", "_"), torch.tensor(numpy_helper.to_array(tensor))
        )
    return buffers


def look_up(weights: Any, ids: Any) -> list[Any]:
    return [torch.embedding(getattr(weights, f"table{k}"), ids[k]) for k in range(len(ids))]


def gather_concat(folder: Path, tables: int, rows: int, width: int, batch: int) -> Work:
    path = folder / f"lookups-{tables}-{rows}-{width}.onnx"
    if not path.exists():
        b = Builder()
        b.node("Concat", b.lookups([rows] * tables, width), "joined", axis=1)
        given = helper.make_tensor_value_info("ids", TensorProto.INT64, [tables, "batch"])
        result = helper.make_tensor_value_info("out", TensorProto.FLOAT, ["batch", tables * width])
        onnx.save(b.model([given], result), path)
    ids = aligned(np.zeros((tables, batch), np.int64))
    return Work(
        f"{tables} x [{rows}, {width}], batch {batch}",
        path,
        Wrapped(lambda weights, ids: torch.cat(look_up(weights, ids), 1), weights_of(path)),
        {"ids": ids},
        (batch, tables * width),
        {"batch": batch},
        fresh_ids(ids, [rows] * tables, 4 * width),
        tolerance=0,
    )


def score(weights: Any, dense: Any, ids: Any) -> Any:
    def mlp(x: Any, name: str, last: Callable[[Any], Any]) -> Any:
        for i, activation in enumerate([torch.relu, torch.relu, last]):
            layer = (getattr(weights, f"{name}{i}_{part}") for part in ("weight", "bias"))
            x = activation(torch.nn.functional.linear(x, *layer))
        return x

    x = mlp(dense, "bottom", torch.relu)
    vectors = torch.cat([x, *look_up(weights, ids)], 1).view(len(x), len(ids) + 1, -1)
    dots = torch.bmm(vectors, vectors.transpose(1, 2))
    picked = dots[:, weights.pairs[:, 0], weights.pairs[:, 1]]
    return mlp(torch.cat([x, picked], 1), "top", torch.sigmoid)


def dlrm(folder: Path, batch: int) -> Work:
    path, width = folder / "dlrm.onnx", 64
    if not path.exists():
        onnx.save(make_dlrm(FULL_ROWS, width, [512, 256]), path)
    ids = aligned(np.zeros((len(FULL_ROWS), batch), np.int64))
    inputs = {"dense": aligned(random.random((batch, DENSE_FEATURES), np.float32)), "ids": ids}
    function, refresh = Wrapped(score, weights_of(path)), fresh_ids(ids, FULL_ROWS, 4 * width)
    return Work(f"batch {batch}", path, function, inputs, (batch, 1), {"batch": batch}, refresh)


def minilm(_: Path, batch: int, length: int) -> Work:
    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    net = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    ids = random.integers(2000, 30_000, (batch, length))
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    names = list(inputs)
    module = Wrapped(lambda net, *given: net(**dict(zip(names, given, strict=True)))[0], net)
    dims = {"batch_size": batch, "sequence_length": length}
    return Work(f"{batch} x {length}", path, module, inputs, (batch, length, 384), dims)


def resnet(folder: Path, batch: int) -> Work:
    net = timm.create_model("resnet18.a1_in1k", pretrained=True)
    module, inputs = Wrapped(lambda net, x: net(x), net), {"image": normal(batch, 3, 224, 224)}
    path = exported(folder / "resnet18.onnx", module, inputs)
    return Work(f"batch {batch}", path, module, inputs, (batch, 1000), {"batch": batch})


def distilgpt2(folder: Path, batch: int) -> Work:
    net = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    module = Wrapped(lambda net, ids: net(input_ids=ids, use_cache=False).logits, net)
    inputs = {"ids": random.integers(50_257, size=(batch, 64))}
    path = exported(folder / "distilgpt2.onnx", module, inputs)
    shape, dims = (batch, 64, 50_257), {"batch": batch}
    return Work(f"{batch} x 64", path, module, inputs, shape, dims, tolerance=1e-3)


def norm_and_rotary(x: Any, scale: Any, cos: Any, sin: Any) -> Any:
    y = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * scale
    first, second = y.chunk(2, -1)
    return y * cos + torch.cat([-second, first], -1) * sin


def residual_and_norm(x: Any, residual: Any, scale: Any, bias: Any) -> Any:
    return torch.nn.functional.layer_norm(x + residual, scale.shape, scale, bias)


def chain(x: Any, y: Any) -> Any:
    return torch.relu(torch.sigmoid((x * 1.5 + y) * x - 0.25) * y + x).abs() * 0.5


# Each function, its inputs that have a batch axis, and its others.
FUSED: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]], list[tuple[int, ...]]]] = {
    "RMSNorm + rotary": (norm_and_rotary, [(8, 128, 128)], [(128,), (128, 128), (128, 128)]),
    "residual + LayerNorm": (residual_and_norm, [(128, 1024)] * 2, [(1024,)] * 2),
    "softmax": (lambda x: torch.softmax(x, -1), [(128, 1024)], []),
    "10 elementwise ops": (chain, [(128, 1024)] * 2, []),
}


def fused(folder: Path, name: str, batch: int) -> Work:
    function, batched, others = FUSED[name]
    shapes = itertools.chain(((batch, *shape) for shape in batched), others)
    module, inputs = Wrapped(function), {f"x{i}": normal(*shape) for i, shape in enumerate(shapes)}
    path = exported(folder / f"{name}.onnx", module, inputs, len(batched))
    x = inputs["x0"]
    return Work(f"{name}, {x.nbytes / 2**20:g} MB", path, module, inputs, x.shape, {"batch": batch})


def dense_product(folder: Path, m: int, n: int, k: int) -> Work:
    path = folder / "matmul.onnx"
    text = """<ir_version: 10, opset_import: ["": 20]>
              g (float[m, k] a, float[k, n] b) => (float[m, n] c) { c = MatMul(a, b) }"""
    onnx.save(onnx.parser.parse_model(text), path)
    inputs, dims = {"a": normal(m, k), "b": normal(k, n)}, {"m": m, "k": k, "n": n}
    return Work(f"{m} x {n} x {k}", path, torch.mm, inputs, (m, n), dims, tolerance=1e-3)
