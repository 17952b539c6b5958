"""Models as `transformers`, `torchvision` and `timm` define them, with random weights."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import nn


@dataclass
class TorchModel:
    module: Any
    inputs: Callable[[int], dict[str, Any]]
    """Its arguments, for a batch of that size."""
    generates: bool = False

    def runner(self, **options: Any) -> Callable[[dict[str, Any]], Any]:
        """Gives the main output: eagerly, or compiled with those options of `torch.compile`."""
        module = self.module.eval()
        forward = type(module).forward.__get__(module)
        forward = torch.compile(forward, **options) if options else forward

        def run(inputs: dict[str, Any]) -> Any:
            if not self.generates:
                result = forward(**inputs)
                return result if isinstance(result, torch.Tensor) else next(iter(result.values()))
            module.forward = forward
            return torch.stack(module.generate(**inputs).logits)

        return run


class UNet(nn.Module):  # type: ignore[misc]
    """Ronneberger's, with padding and batch norm."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()

        def block(before: int, after: int) -> Any:
            layers = []
            for channels in (before, after):
                layers += [
                    nn.Conv2d(channels, after, 3, padding=1),
                    nn.BatchNorm2d(after),
                    nn.ReLU(),
                ]
            return nn.Sequential(*layers)

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.merge = nn.ModuleList(block(2 * w, w) for w in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Any) -> Any:
        skips = [self.down[0](x)]
        for block in self.down[1:]:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


class Dlrm(nn.Module):  # type: ignore[misc]
    """Naumov's, with bags of ids and pairwise dot products."""

    def __init__(self, tables: int = 26, rows: int = 20_000, width: int = 64) -> None:
        super().__init__()

        def mlp(*widths: int) -> Any:
            pairs = itertools.pairwise(widths)
            return nn.Sequential(
                *(each for pair in pairs for each in (nn.Linear(*pair), nn.ReLU()))
            )

        self.bags = nn.ModuleList(nn.EmbeddingBag(rows, width, mode="sum") for _ in range(tables))
        self.bottom = mlp(13, 512, 256, width)
        self.top = mlp(width + tables * (tables + 1) // 2, 512, 256, 1)[:-1]
        self.register_buffer("pairs", torch.tril_indices(tables + 1, tables + 1, -1))

    def forward(self, dense: Any, ids: Any) -> Any:
        x = self.bottom(dense)
        features = torch.stack([x, *(bag(ids[i]) for i, bag in enumerate(self.bags))], 1)
        dots = (features @ features.mT)[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([x, dots], 1)).sigmoid()


def tokens(batch: int, length: int = 128) -> Any:
    return torch.randint(5, 1000, (batch, length))


def on_images(module: Any, size: int = 224, name: str = "x") -> TorchModel:
    return TorchModel(module, lambda batch: {name: torch.randn(batch, 3, size, size)})


def bert() -> TorchModel:
    def inputs(batch: int) -> dict[str, Any]:
        mask = torch.ones(batch, 128, dtype=torch.int64)
        mask[0, 100:] = 0
        return {"input_ids": tokens(batch), "attention_mask": mask}

    return TorchModel(transformers.BertModel(transformers.BertConfig()), inputs)


def gpt2() -> TorchModel:
    module = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False))
    return TorchModel(module, lambda batch: {"input_ids": tokens(batch)})


def llama() -> TorchModel:
    """It has the sizes of SmolLM2-135M, but a third of the layers."""
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 10}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    sizes["vocab_size"] = 49152
    module = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **heads))
    config = transformers.GenerationConfig(
        min_new_tokens=16,
        max_new_tokens=16,
        cache_implementation="static",
        disable_compile=True,
        output_logits=True,
        return_dict_in_generate=True,
        pad_token_id=0,
    )

    def inputs(batch: int) -> dict[str, Any]:
        ids = tokens(batch, 32)
        return {
            "input_ids": ids,
            "attention_mask": torch.ones_like(ids),
            "generation_config": config,
        }

    return TorchModel(module, inputs, generates=True)


def t5() -> TorchModel:
    module = transformers.T5ForConditionalGeneration(transformers.T5Config(use_cache=False))
    return TorchModel(
        module, lambda n: {"input_ids": tokens(n), "decoder_input_ids": tokens(n, 32)}
    )


def whisper() -> TorchModel:
    module = transformers.WhisperForConditionalGeneration(
        transformers.WhisperConfig(use_cache=False)
    )
    return TorchModel(
        module,
        lambda n: {"input_features": torch.randn(n, 80, 3000), "decoder_input_ids": tokens(n, 16)},
    )


MODELS: dict[str, Callable[[], TorchModel]] = {
    "BERT": bert,
    "GPT-2": gpt2,
    "Llama": llama,
    "T5": t5,
    "ViT": lambda: on_images(timm.create_model("vit_small_patch16_224")),
    "Swin": lambda: on_images(timm.create_model("swin_tiny_patch4_window7_224")),
    "Whisper": whisper,
    "ResNet-50": lambda: on_images(torchvision.models.resnet50()),
    "MobileNetV3": lambda: on_images(timm.create_model("mobilenetv3_large_100")),
    "ConvNeXt": lambda: on_images(timm.create_model("convnext_tiny", ls_init_value=0.5)),
    "U-Net": lambda: on_images(UNet(), 128),
    "DLRM": lambda: TorchModel(
        Dlrm(),
        lambda n: {
            "dense": torch.randn(128 * n, 13),
            "ids": torch.randint(20_000, (26, 128 * n, 3)),
        },
    ),
}
