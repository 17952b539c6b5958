"""The public architectures that are timed on a GPU, with random weights.

`sizes` are those to time, and `small` is one that the emulator can run.
"""

from typing import Any

import timm
import torch
import transformers


class MiniLm(torch.nn.Module):  # type: ignore[misc]
    sizes = ((1, 128), (8, 128), (32, 128))
    small = (2, 16)

    def __init__(self) -> None:
        super().__init__()
        config = transformers.BertConfig(
            hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        )
        self.net = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, ids: Any, mask: Any) -> Any:
        return self.net(input_ids=ids, attention_mask=mask)[0]

    @staticmethod
    def inputs(batch: int, length: int) -> list[Any]:
        lengths = torch.randint(length // 2, length, (batch, 1))
        return [torch.randint(30_000, (batch, length)), (torch.arange(length) < lengths).long()]


class ResNet18(torch.nn.Module):  # type: ignore[misc]
    sizes = ((1, 224), (8, 224), (32, 224))
    small = (1, 64)

    def __init__(self) -> None:
        super().__init__()
        self.net = timm.create_model("resnet18", zero_init_last=False)

    def forward(self, image: Any) -> Any:
        return self.net(image)

    @staticmethod
    def inputs(batch: int, side: int) -> list[Any]:
        return [torch.randn(batch, 3, side, side)]


class DistilGpt2(torch.nn.Module):  # type: ignore[misc]
    sizes = ((1, 64), (8, 128))
    small = (1, 20)

    def __init__(self) -> None:
        super().__init__()
        self.net = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))

    def forward(self, ids: Any) -> Any:
        return self.net(input_ids=ids, use_cache=False).logits

    @staticmethod
    def inputs(batch: int, length: int) -> list[Any]:
        return [torch.randint(50_257, (batch, length))]


NETWORKS: dict[str, Any] = {"minilm": MiniLm, "resnet18": ResNet18, "distilgpt2": DistilGpt2}
