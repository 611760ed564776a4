"""
Models for the split_cat benchmark.

A name is a family and a number of pieces, such as act512. Each synthetic model has
a method `by_hand` with the same maths, written as someone who knew Inductor would.
"""

import re
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn, Tensor


WIDTH = 16  # of one embedding


class Activations(nn.Module):
    """One pointwise chain on each embedding, then a Linear over all of them."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.head = nn.Linear(count * WIDTH, 16)

    def forward(self, x: Tensor) -> Tensor:
        features = [F.relu(0.5 * part + 0.1) for part in torch.split(x, WIDTH, dim=1)]
        return self.head(torch.cat(features, dim=1))

    def by_hand(self, x: Tensor) -> Tensor:
        return self.head(F.relu(0.5 * x + 0.1))


class DotInteraction(nn.Module):
    """DLRM: the dot product of the dense feature with itself and each embedding."""

    def __init__(self) -> None:
        super().__init__()
        self.dense = nn.Sequential(nn.Linear(13, WIDTH), nn.ReLU())

    def forward(self, counts: Tensor, x: Tensor) -> Tensor:
        query = self.dense(counts)
        features = torch.stack((query, *torch.split(x, WIDTH, dim=1)), dim=1)
        return (features @ query.unsqueeze(2)).squeeze(2)

    def by_hand(self, counts: Tensor, x: Tensor) -> Tensor:
        query = self.dense(counts)
        features = torch.cat((query, x), dim=1).unflatten(1, (-1, WIDTH))
        return (features @ query.unsqueeze(2)).squeeze(2)


class TwoTowers(nn.Module):
    """Embeddings of mixed widths, dealt to two towers in blocks of 16."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.widths = [8, 16, 32, 8] * (count // 4)
        self.blocks = count // 16
        self.towers = nn.ModuleList(
            nn.Linear(len(range(side, self.blocks, 2)) * 16 * WIDTH, 16)
            for side in (0, 1)
        )

    def _score(self, blocks: list[tuple[Tensor, ...]]) -> Tensor:
        user, item = (
            tower(torch.cat([part for block in blocks[side::2] for part in block], 1))
            for side, tower in enumerate(self.towers)
        )
        return torch.sum(user * item, dim=1)

    def forward(self, x: Tensor) -> Tensor:
        parts = torch.split(x, self.widths, dim=1)
        return self._score([parts[16 * i : 16 * i + 16] for i in range(self.blocks)])

    def by_hand(self, x: Tensor) -> Tensor:
        return self._score([(block,) for block in torch.chunk(x, self.blocks, dim=1)])


class FeatureTowers(nn.Module):
    """A LayerNorm and a Linear for each embedding."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.towers = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.ReLU())
            for _ in range(count)
        )
        stacks = zip(*(tower.parameters() for tower in self.towers))
        for name, stack in zip(("scale", "shift", "weight", "bias"), stacks):
            self.register_buffer(name, torch.stack(stack).detach())

    def forward(self, x: Tensor) -> Tensor:
        parts = torch.split(x, WIDTH, dim=1)
        return torch.cat([f(part) for f, part in zip(self.towers, parts)], dim=1)

    def by_hand(self, x: Tensor) -> Tensor:
        normal = F.layer_norm(x.unflatten(1, (-1, WIDTH)), [WIDTH])
        rows = (normal * self.scale + self.shift).transpose(0, 1)
        return F.relu((rows @ self.weight.mT).transpose(0, 1) + self.bias).flatten(1)


class GatedSteps(nn.Module):
    """One gate applied to each step of a sequence."""

    def forward(self, x: Tensor, logits: Tensor) -> Tensor:
        gate = torch.sigmoid(logits)
        return torch.stack([step * gate for step in torch.unbind(x, dim=1)], dim=1)

    def by_hand(self, x: Tensor, logits: Tensor) -> Tensor:
        return x * torch.sigmoid(logits).unsqueeze(1)


class SplitHeads(nn.Module):
    """Self-attention whose heads are made with split and stack."""

    def __init__(self) -> None:
        super().__init__()
        self.inner, self.outer = nn.Linear(256, 3 * 256), nn.Linear(256, 256)

    def forward(self, x: Tensor) -> Tensor:
        qkv = [torch.stack(t.chunk(8, 2), 1) for t in self.inner(x).chunk(3, 2)]
        heads = F.scaled_dot_product_attention(*qkv)
        return self.outer(torch.cat(torch.unbind(heads, dim=1), dim=2))

    def by_hand(self, x: Tensor) -> Tensor:
        qkv = self.inner(x).unflatten(2, (3, 8, 32)).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(*qkv.unbind())
        return self.outer(heads.permute(0, 2, 1, 3).flatten(2))


class CrossStage(nn.Module):
    """YOLO's C2f block, which joins both halves of its input with two residuals."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv2d(64, 64, 1), nn.Conv2d(128, 64, 1)
        self.inner = nn.ModuleList(nn.Conv2d(32, 32, 3, 1, 1) for _ in range(2))

    def _finish(self, kept: tuple[Tensor, ...], x: Tensor) -> Tensor:
        residuals = [x := x + F.silu(conv(x)) for conv in self.inner]
        return self.last(torch.cat((*kept, *residuals), dim=1))

    def forward(self, x: Tensor) -> Tensor:
        halves = torch.chunk(F.silu(self.first(x)), 2, dim=1)
        return self._finish(halves, halves[1])

    def by_hand(self, x: Tensor) -> Tensor:
        whole = F.silu(self.first(x))
        return self._finish((whole,), whole[:, 32:])


class Llama(nn.Module):
    """A small Llama; its rotary embedding cuts each head in two and joins the halves."""

    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.model = transformers.LlamaModel(
            transformers.LlamaConfig(
                vocab_size=1000,
                hidden_size=128,
                intermediate_size=256,
                num_hidden_layers=2,
                num_attention_heads=4,
            )
        )

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(tokens, use_cache=False).last_hidden_state


def _torchvision(name: str, **options: object) -> nn.Module:
    import torchvision

    return getattr(torchvision.models, name)(**options)


def make(name: str, batch: int) -> tuple[nn.Module, tuple[Tensor, ...]]:
    """The model, in eval mode, and its inputs; the same in every process."""
    torch.manual_seed(0)
    family = name if name == "c2f" else re.sub(r"\d+$", "", name)
    count = int(name[len(family) :] or 0)
    embeddings, images = (count * WIDTH,), (3, 32, 32)
    families: dict[str, tuple[Callable[[], nn.Module], list[tuple[int, ...]]]] = {
        "act": (lambda: Activations(count), [embeddings]),
        "stack": (DotInteraction, [(13,), embeddings]),
        "regroup": (lambda: TwoTowers(count), [embeddings]),
        "tower": (lambda: FeatureTowers(count), [embeddings]),
        "steps": (GatedSteps, [(count, 32), (32,)]),
        "heads": (SplitHeads, [(64, 256)]),
        "c2f": (CrossStage, [(64, 20, 20)]),
        "shufflenet": (lambda: _torchvision("shufflenet_v2_x0_5"), [images]),
        "densenet": (lambda: _torchvision("DenseNet", block_config=(4, 4)), [images]),
        "llama": (Llama, []),
    }
    if family not in families:
        raise ValueError(f"no model {name!r}; the families are {', '.join(families)}")
    build, shapes = families[family]
    inputs = tuple(torch.randn(batch, *shape) for shape in shapes)
    return build().eval(), inputs or (torch.randint(1000, (batch, 32)),)
