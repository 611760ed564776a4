"""Public architectures at their published sizes, with random weights.

MODELS maps a name to a function that gives the model, its dynamic shapes and its
workloads. The first workload is the example to export with; one package serves all.
"""

from collections.abc import Callable
from typing import Any

import timm
import transformers

import torch
from torch import nn, Tensor
from torch.export import Dim


Served = tuple[nn.Module, Any, dict[str, tuple[Tensor, ...]]]


class Encoder(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.net = transformers.AutoModel.from_config(config)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.net(input_ids=ids, attention_mask=mask).last_hidden_state


class NextToken(nn.Module):
    """With one token, this has the matmuls of a decoding step."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.net = transformers.AutoModelForCausalLM.from_config(config)

    def forward(self, ids: Tensor) -> Tensor:
        return self.net(input_ids=ids, use_cache=False, logits_to_keep=1).logits


def encoder(config: Any) -> Served:
    def tokens(batch: int, length: int) -> tuple[Tensor, ...]:
        mask = torch.ones(batch, length, dtype=torch.long)
        mask[1:, length - 5 :] = 0
        return torch.randint(1000, (batch, length)), mask

    sizes = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    workloads = {f"{b}x{n}": tokens(b, n) for b, n in [(8, 64), (1, 16), (1, 128)]}
    return Encoder(config), (sizes, sizes), workloads


def decoder(config: Any) -> Served:
    workloads = {f"1x{n}": (torch.randint(1000, (1, n)),) for n in (32, 1)}
    return NextToken(config), ({1: Dim.DYNAMIC},), workloads


def image(name: str) -> Served:
    model = timm.create_model(name)
    # Untrained statistics and zeroed scales would let the activations vanish.
    with torch.no_grad():
        for norm in model.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.momentum = None
                norm.weight.uniform_(0.5, 1.5)
        model.train()(torch.randn(4, 3, 224, 224))
    return model, None, {"1": (torch.randn(1, 3, 224, 224),)}


def _minilm() -> Any:
    return transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, intermediate_size=1536
    )


def _smollm() -> Any:
    """SmolLM2-135M, with 8 of its 30 layers."""
    return transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=8,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )


MODELS: dict[str, Callable[[], Served]] = {
    "minilm": lambda: encoder(_minilm()),
    "distilgpt2": lambda: decoder(transformers.GPT2Config(n_layer=6)),
    "smollm": lambda: decoder(_smollm()),
    "resnet18": lambda: image("resnet18"),
    "mobilenetv3": lambda: image("mobilenetv3_large_100"),
    "deit_tiny": lambda: image("deit_tiny_patch16_224"),
}


def make(name: str) -> Served:
    """A name that is not in MODELS is one of timm's."""
    torch.manual_seed(0)
    model, shapes, workloads = MODELS[name]() if name in MODELS else image(name)
    return model.eval(), shapes, workloads
