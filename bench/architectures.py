"""Many kinds of network, as their libraries define them, with random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from torch import nn
from torch.utils._pytree import tree_leaves

from torch_models import UNet, tokens


class Flattened(nn.Module):  # type: ignore[misc]
    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        return tuple(
            each for each in tree_leaves(self.net(*inputs)) if isinstance(each, torch.Tensor)
        )


@dataclass
class Architecture:
    module: Any
    """Or the path of an ONNX file."""
    inputs: Callable[[int], list[Any]]
    batches: tuple[int, ...] = (1, 4)
    """With none, the model is exported for one size."""
    dynamo: bool = True
    is_checked: bool = True

    def export(self, path: Path) -> Path:
        if isinstance(self.module, Path):
            return self.module
        if not path.exists():
            example = tuple(self.inputs(2))
            names = [f"input{i}" for i in range(len(example))]
            options: dict[str, Any] = {"opset_version": 20 if self.dynamo else 17}
            if self.batches and self.dynamo:
                options["dynamic_shapes"] = (tuple({0: "batch"} for _ in names),)
            elif self.batches:
                options["dynamic_axes"] = {name: {0: "batch"} for name in names}
            module = (Flattened(self.module) if self.dynamo else self.module).eval()
            torch.onnx.export(
                module,
                example,
                path,
                input_names=names,
                dynamo=self.dynamo,
                verbose=False,
                **options,
            )
        return path


def published(
    repository: str, file: str, inputs: list[Any], is_checked: bool = True
) -> Architecture:
    return Architecture(
        Path(hf_hub_download(repository, file)), lambda _: inputs, (), is_checked=is_checked
    )


def vision(net: Any, side: int = 224) -> Architecture:
    """Norms are fitted to one batch, so that the activations neither vanish nor explode."""
    for part in net.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.momentum = 1.0
    net(torch.randn(4, 3, side, side))
    return Architecture(net, lambda batch: [torch.randn(batch, 3, side, side)], dynamo=False)


def from_timm(name: str, **options: Any) -> Callable[[], Architecture]:
    return lambda: vision(timm.create_model(name, **options))


def encoder(net: Any) -> Architecture:
    return Architecture(net, lambda batch: [tokens(batch)])


class SpeechLstm(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.layers, self.head = nn.LSTM(80, 256, 2, batch_first=True), nn.Linear(256, 32)

    def forward(self, x: Any) -> Any:
        return self.head(self.layers(x)[0]).log_softmax(-1)


class Recommender(nn.Module):  # type: ignore[misc]
    """DLRM's pairwise dot products of the embeddings, or else the cross layers of DCN-v2."""

    def __init__(self, crosses: int, tables: int = 26, width: int = 32) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(50_000, width) for _ in range(tables))
        self.bottom = torchvision.ops.MLP(13, [256, width])
        size = (tables + 1) * width
        self.crosses = nn.ModuleList(
            nn.Sequential(nn.Linear(size, 64), nn.Linear(64, size)) for _ in range(crosses)
        )
        self.top = torchvision.ops.MLP(size if crosses else (tables + 1) ** 2, [512, 256, 1])

    def forward(self, dense: Any, ids: Any) -> Any:
        x = first = torch.cat(
            [self.bottom(dense), *(t(ids[:, i]) for i, t in enumerate(self.tables))], 1
        )
        for cross in self.crosses:
            x = first * cross(x) + x
        if not self.crosses:
            features = x.unflatten(1, (len(self.tables) + 1, -1))
            x = (features @ features.mT).flatten(1)
        return self.top(x).sigmoid()


def recommender(crosses: int) -> Architecture:
    return Architecture(
        Recommender(crosses),
        lambda n: [torch.randn(n, 13), torch.randint(50_000, (n, 26))],
        (1, 256),
    )


def wav2vec2() -> Architecture:
    net = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(num_hidden_layers=4))
    return Architecture(net, lambda batch: [torch.randn(batch, 16_000)])


ARCHITECTURES: dict[str, Callable[[], Architecture]] = {
    "MobileNetV2": from_timm("mobilenetv2_100"),
    "MobileNetV3": from_timm("mobilenetv3_large_100"),
    "EfficientNet-B0": from_timm("efficientnet_b0"),
    "ShuffleNetV2": lambda: vision(torchvision.models.shufflenet_v2_x1_0()),
    "RegNetX": from_timm("regnetx_006"),
    "ResNet-50": from_timm("resnet50", zero_init_last=False),
    "ResNeXt-26": from_timm("resnext26ts"),
    "DenseNet-121": from_timm("densenet121"),
    "ConvNeXt": from_timm("convnext_atto", ls_init_value=0.5, conv_mlp=False),
    "ViT": from_timm("vit_tiny_patch16_224"),
    "Swin": from_timm("swin_tiny_patch4_window7_224", depths=(2, 2, 2, 2)),
    "DistilBERT": lambda: encoder(transformers.DistilBertModel(transformers.DistilBertConfig())),
    "T5 encoder": lambda: encoder(transformers.T5EncoderModel(transformers.T5Config())),
    "U-Net": lambda: vision(UNet(), 128),
    "wav2vec 2.0": wav2vec2,
    "LSTM": lambda: Architecture(
        SpeechLstm(), lambda n: [torch.randn(n, 100, 80)], (1, 16), dynamo=False
    ),
    "DLRM": lambda: recommender(0),
    "DCN-v2": lambda: recommender(3),
}
