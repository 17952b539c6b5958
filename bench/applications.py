"""Whole applications, with their pre- and post-processing, as PyTorch's exporters write them."""

from typing import Any

import diffusers
import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional

from architectures import Architecture, published


def photo(batch: int, side: int) -> Any:
    """Blurred noise, which drives a net more like a photograph than white noise does."""
    return functional.interpolate(
        torch.rand(batch, 3, side // 16, side // 16), side, mode="bicubic"
    )


def detector(net: Any, side: int) -> Architecture:
    """Its norms are fitted to one batch, or all the scores would tie."""
    for part in net.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.momentum = 1.0
    features = net.backbone(photo(4, side) * 2 - 1)
    if hasattr(net, "head"):
        net.head(list(features.values()))
    return Architecture(net, lambda _: [photo(1, side)], (), dynamo=False)


def ssdlite() -> Architecture:
    make = torchvision.models.detection.ssdlite320_mobilenet_v3_large
    return detector(make(weights_backbone=None, num_classes=4, detections_per_img=20), 320)


def faster_rcnn() -> Architecture:
    make = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn
    return detector(make(weights_backbone=None, num_classes=5, box_detections_per_img=20), 320)


class YoloHead(nn.Module):  # type: ignore[misc]
    """YOLOv8's: boxes as distributions over distances, at three strides, and then NMS by class."""

    def __init__(self, width: int = 64, classes: int = 80) -> None:
        super().__init__()
        block = torchvision.ops.Conv2dNormActivation
        self.levels = nn.ModuleList(
            nn.Sequential(
                block(width << i, width, activation_layer=nn.SiLU),
                nn.Conv2d(width, 64 + classes, 1),
            )
            for i in range(3)
        )

    def forward(self, *features: Any) -> tuple[Any, ...]:
        boxes, scores = [], []
        for i, (level, x) in enumerate(zip(self.levels, features, strict=True)):
            y = 8 * level(x)[0].flatten(1).T
            reach = y[:, :64].reshape(-1, 4, 16).softmax(-1) @ torch.arange(16.0)
            cells = torch.ones(80 >> i, 80 >> i).nonzero() + 0.5
            boxes.append(torch.cat([cells - reach[:, :2], cells + reach[:, 2:]], 1) * (8 << i))
            scores.append((y[:, 64:] - 5).sigmoid())
        score, label = torch.cat(scores).max(1)
        passes = score > 0.25
        box, score, label = torch.cat(boxes)[passes], score[passes], label[passes]
        kept = torchvision.ops.nms(box + 4096 * label[:, None], score, 0.45)[:100]
        return box[kept], score[kept], label[kept]


class DeformableAttention(nn.Module):  # type: ignore[misc]
    """Deformable DETR's, on feature maps of these sides."""

    sides = (48, 24, 12, 6)

    def __init__(self) -> None:
        super().__init__()
        self.value, self.out = nn.Linear(256, 256), nn.Linear(256, 256)
        self.offsets, self.weights = nn.Linear(256, 8 * 4 * 4 * 2), nn.Linear(256, 8 * 4 * 4)

    def forward(self, queries: Any, centers: Any, features: Any) -> Any:
        batch, count, _ = queries.shape
        maps = self.value(features).split([side * side for side in self.sides], 1)
        offsets = self.offsets(queries).view(batch, count, 8, 4, 4, 2)
        samples = []
        for level, (side, values) in enumerate(zip(self.sides, maps, strict=True)):
            grid = 2 * (centers[:, :, None, None] + offsets[:, :, :, level] / side) - 1
            image = values.transpose(1, 2).reshape(batch * 8, 32, side, side)
            samples.append(
                functional.grid_sample(
                    image, grid.transpose(1, 2).flatten(0, 1), align_corners=False
                )
            )
        weights = self.weights(queries).view(batch, count, 8, 16).softmax(-1).transpose(1, 2)
        total = (torch.stack(samples, -2).flatten(-2) * weights.reshape(-1, 1, count, 16)).sum(-1)
        return self.out(total.view(batch, 256, count).transpose(1, 2))


class StreamingVad(nn.Module):  # type: ignore[misc]
    """Silero's layout: an STFT by convolution, a small encoder and an LSTM cell."""

    def __init__(self) -> None:
        super().__init__()
        self.stft = nn.Conv1d(1, 258, 256, 128, bias=False)
        layers = ((129, 128, 1), (128, 64, 2), (64, 64, 2), (64, 128, 1))
        self.encoder = nn.Sequential(
            *(each for a, b, step in layers for each in (nn.Conv1d(a, b, 3, step, 1), nn.ReLU()))
        )
        self.cell, self.head = nn.LSTM(128, 128), nn.Conv1d(128, 1, 1)

    def forward(
        self, audio: torch.Tensor, state: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        parts = self.stft(functional.pad(audio[:, None], [0, 64], "reflect"))
        x = self.encoder((parts[:, :129] ** 2 + parts[:, 129:] ** 2).sqrt()).squeeze(-1)
        _, (h, c) = self.cell(x[None], (state[:1], state[1:]))
        return self.head(h[0, :, :, None].relu()).sigmoid().squeeze(1).mean(1), torch.cat([h, c])


class WhisperFromAudio(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.net = transformers.WhisperModel(transformers.WhisperConfig(use_cache=False))
        self.filters = torch.tensor(transformers.WhisperFeatureExtractor().mel_filters.T).float()

    def forward(self, audio: Any, ids: Any) -> Any:
        spectrum = torch.stft(audio, 400, 160, window=torch.hann_window(400), return_complex=True)
        mel = (self.filters @ spectrum[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
        return self.net((torch.maximum(mel, mel.max() - 8) + 4) / 4, decoder_input_ids=ids)[0]


def diffusion_unet() -> Architecture:
    net = diffusers.UNet2DConditionModel(
        block_out_channels=(32, 64, 128, 128), cross_attention_dim=64
    )
    return Architecture(
        net,
        lambda _: [torch.randn(2, 4, 32, 32), torch.tensor([500.0]), torch.randn(2, 77, 64)],
        (),
    )


def diffusion_vae() -> Architecture:
    blocks = {
        f"{way.lower()}_block_types": [f"{way}{part}Block2D"] * 3
        for way, part in (("Down", "Encoder"), ("Up", "Decoder"))
    }
    net = diffusers.AutoencoderKL(block_out_channels=(32, 64, 128), **blocks)
    return Architecture(net, lambda _: [photo(1, 128)], ())


def phonemes() -> Any:
    return torch.randint(14, 60, (1, 50))


APPLICATIONS = {
    "SSDLite": ssdlite,
    "Faster R-CNN": faster_rcnn,
    "YOLO head": lambda: Architecture(
        YoloHead(),
        lambda _: [torch.randn(1, 64 << i, 80 >> i, 80 >> i) for i in range(3)],
        (),
        dynamo=False,
    ),
    "Deformable attention": lambda: Architecture(
        DeformableAttention(),
        lambda n: [torch.randn(n, 900, 256), torch.rand(n, 900, 2), torch.randn(n, 3060, 256)],
        (1,),
    ),
    "Streaming VAD": lambda: Architecture(
        StreamingVad(),
        lambda _: [torch.randn(1, 576), torch.randn(2, 1, 128)],
        (),
        dynamo=False,
    ),
    "Whisper from audio": lambda: Architecture(
        WhisperFromAudio(), lambda _: [torch.randn(1, 480_000), torch.randint(1000, (1, 16))], ()
    ),
    "Diffusion U-Net": diffusion_unet,
    "Diffusion VAE": diffusion_vae,
    # The first and the last of its scales multiply the noise.
    "Piper (VITS)": lambda: published(
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        [phonemes(), torch.tensor([50]), torch.tensor([0.0, 1, 0])],
    ),
    # With a made-up voice its phases are chaotic: ONNX Runtime's optimisation levels disagree.
    "Kokoro": lambda: published(
        "onnx-community/Kokoro-82M-v1.0-ONNX",
        "onnx/model.onnx",
        [phonemes()[:, :20], 0.1 * torch.randn(1, 256), torch.ones(1)],
        is_checked=False,
    ),
}
