# Owner(s): ["oncall: export"]
"""Takes small configurations of real architectures through every step."""

import pytest
from metadata_contract import Chain

import torch
from torch import nn


pytestmark = pytest.mark.slow


class LanguageModel(nn.Module):
    """A pre-norm transformer whose embedding is tied to its output layer."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 8)
        self.register_buffer("positions", torch.randn(5, 8), persistent=False)
        layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, input):
        return self.head(self.encoder(self.embed(input) + self.positions))


class Residual(nn.Sequential):
    def forward(self, input):
        return torch.relu_(input + super().forward(input))


def transformer():
    return LanguageModel(), (torch.randint(11, (2, 5)),)


def residual_network():
    """In training mode, so that batch norm updates its buffers."""
    convolve = lambda n: (nn.Conv2d(n, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4))
    relu = nn.ReLU(inplace=True)
    model = nn.Sequential(
        *(*convolve(3), relu, nn.MaxPool2d(2), Residual(*convolve(4))),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)),
    )
    return model, (torch.randn(2, 3, 8, 8),)


def llama():
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=11,
        hidden_size=8,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        use_cache=False,
    )

    class Logits(nn.Module):
        def __init__(self):
            super().__init__()
            self.llama = transformers.LlamaForCausalLM(config)

        def forward(self, input):
            return self.llama(input).logits

    return Logits().eval(), (torch.randint(11, (2, 5)),)


@pytest.mark.parametrize("make", [transformer, residual_network, llama])
def test_every_step(make):
    torch.manual_seed(0)
    chain = Chain(*make())
    chain.tag()
    chain.copy()
    chain.save_and_load()
    chain.unflatten()
    chain.reexport(strict=False)
    chain.reexport(strict=True)
    chain.decompose()
    chain.save_and_load()
    chain.unflatten()
