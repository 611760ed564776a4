"""Eight small models, written the way practitioners write them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn, Tensor


FIELDS, DENSE, VOCAB = 26, 13, 1000


def mlp(*sizes: int, norm: bool = False, last_relu: bool = True) -> nn.Sequential:
    layers = []
    for n_in, n_out in zip(sizes, sizes[1:]):
        layers.append(nn.Linear(n_in, n_out))
        if norm:
            layers.append(nn.BatchNorm1d(n_out))
        layers.append(nn.ReLU())
    return nn.Sequential(*(layers if last_relu else layers[:-1]))


class DLRM(nn.Module):
    """26 EmbeddingBags, a bottom MLP, all pairwise dot products, a top MLP."""

    def __init__(self, dim: int = 16) -> None:
        super().__init__()
        self.bags = nn.ModuleList(
            nn.EmbeddingBag(VOCAB, dim, mode="sum") for _ in range(FIELDS)
        )
        self.bottom = mlp(DENSE, 64, dim)
        rows, cols = torch.tril_indices(FIELDS + 1, FIELDS + 1, -1)
        self.register_buffer("rows", rows.clone())
        self.register_buffer("cols", cols.clone())
        self.top = mlp(dim + len(rows), 128, 64, 1, last_relu=False)

    def forward(self, dense: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
        x = self.bottom(dense)
        pooled = [bag(indices[k], offsets[k]) for k, bag in enumerate(self.bags)]
        t = torch.cat([x, *pooled], dim=1).view(x.shape[0], -1, x.shape[1])
        dots = torch.bmm(t, t.transpose(1, 2))[:, self.rows, self.cols]
        return torch.sigmoid(self.top(torch.cat([x, dots], dim=1)))

    @staticmethod
    def inputs(batch: int) -> tuple[Tensor, ...]:
        offsets = (torch.arange(batch) * 3).repeat(FIELDS, 1)
        indices = torch.randint(VOCAB, (FIELDS, batch * 3))
        return torch.randn(batch, DENSE), indices, offsets


class DeepFM(nn.Module):
    """One nn.Embedding per field for the first order, and one for the second."""

    def __init__(self, dim: int = 16) -> None:
        super().__init__()
        self.first = nn.ModuleList(nn.Embedding(VOCAB, 1) for _ in range(FIELDS))
        self.second = nn.ModuleList(nn.Embedding(VOCAB, dim) for _ in range(FIELDS))
        self.linear = nn.Linear(DENSE, 1)
        self.deep = mlp(FIELDS * dim + DENSE, 128, 64, norm=True)
        self.out = nn.Linear(64, 1)
        for table in (*self.first, *self.second):
            nn.init.normal_(table.weight, std=0.05)

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        first = torch.cat([e(ids[:, i]) for i, e in enumerate(self.first)], dim=1)
        v = torch.stack([e(ids[:, i]) for i, e in enumerate(self.second)], dim=1)
        fm = 0.5 * (v.sum(1) ** 2 - (v**2).sum(1)).sum(1, keepdim=True)
        deep = self.out(self.deep(torch.cat([v.flatten(1), dense], dim=1)))
        logit = first.sum(1, keepdim=True) + self.linear(dense) + fm + deep
        return torch.sigmoid(logit)

    @staticmethod
    def inputs(batch: int) -> tuple[Tensor, ...]:
        return torch.randn(batch, DENSE), torch.randint(VOCAB, (batch, FIELDS))


class MMoE(nn.Module):
    """Eight experts on one input, and a gate and a tower for each of four tasks."""

    def __init__(self, width: int = 128, experts: int = 8, tasks: int = 4) -> None:
        super().__init__()
        self.experts = nn.ModuleList(
            mlp(width, 64, 32, norm=True) for _ in range(experts)
        )
        self.gates = nn.ModuleList(nn.Linear(width, experts) for _ in range(tasks))
        self.towers = nn.ModuleList(
            mlp(32, 16, 1, last_relu=False) for _ in range(tasks)
        )

    def forward(self, x: Tensor) -> Tensor:
        outs = torch.cat([expert(x).unsqueeze(1) for expert in self.experts], dim=1)
        scores = []
        for gate, tower in zip(self.gates, self.towers):
            weights = F.softmax(gate(x), dim=1).unsqueeze(-1)
            scores.append(torch.sigmoid(tower((weights * outs).sum(dim=1))))
        return torch.cat(scores, dim=1)

    @staticmethod
    def inputs(batch: int) -> tuple[Tensor, ...]:
        return (torch.randn(batch, 128),)


class FTTransformer(nn.Module):
    """A Linear(1, d) per number, an Embedding per category, a CLS token, one block."""

    def __init__(self, dim: int = 32, categories: int = 8) -> None:
        super().__init__()
        self.numbers = nn.ModuleList(nn.Linear(1, dim) for _ in range(DENSE))
        self.tables = nn.ModuleList(nn.Embedding(50, dim) for _ in range(categories))
        self.cls = nn.Parameter(torch.randn(1, 1, dim))
        self.norm1, self.norm2 = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.attention = nn.MultiheadAttention(dim, 4, batch_first=True)
        self.ffn = mlp(dim, 2 * dim, dim, last_relu=False)
        self.head = nn.Sequential(nn.LayerNorm(dim), nn.ReLU(), nn.Linear(dim, 1))

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        tokens = [f(dense[:, i : i + 1]) for i, f in enumerate(self.numbers)]
        tokens += [e(ids[:, i]) for i, e in enumerate(self.tables)]
        x = torch.stack(tokens, dim=1)
        x = torch.cat([self.cls.expand(x.shape[0], -1, -1), x], dim=1)
        h = self.norm1(x)
        x = x + self.attention(h, h, h, need_weights=False)[0]
        x = x + self.ffn(self.norm2(x))
        return self.head(x[:, 0])

    @staticmethod
    def inputs(batch: int) -> tuple[Tensor, ...]:
        return torch.randn(batch, DENSE), torch.randint(50, (batch, 8))


class Ensemble(nn.Module):
    """Ten MLPs on one input: the mean and the spread of their predictions."""

    def __init__(self) -> None:
        super().__init__()
        self.members = nn.ModuleList(
            mlp(32, 64, 64, 4, last_relu=False) for _ in range(10)
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        predictions = torch.stack([member(x) for member in self.members])
        return predictions.mean(0), predictions.std(0)

    @staticmethod
    def inputs(batch: int) -> tuple[Tensor, ...]:
        return (torch.randn(batch, 32),)


class Head(nn.Module):
    def __init__(self, dim: int, size: int, block: int) -> None:
        super().__init__()
        self.key, self.query, self.value = (
            nn.Linear(dim, size, bias=False) for _ in range(3)
        )
        self.register_buffer("tril", torch.tril(torch.ones(block, block)))

    def forward(self, x: Tensor) -> Tensor:
        steps = x.shape[1]
        k, q = self.key(x), self.query(x)
        scores = q @ k.transpose(-2, -1) * k.shape[-1] ** -0.5
        scores = scores.masked_fill(self.tril[:steps, :steps] == 0, float("-inf"))
        return F.softmax(scores, dim=-1) @ self.value(x)


class TutorialGPT(nn.Module):
    """One block of a tutorial GPT, with a module for each of six heads."""

    def __init__(
        self, dim: int = 96, heads: int = 6, block: int = 16, vocab: int = 65
    ) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocab, dim), nn.Embedding(block, dim)
        self.heads = nn.ModuleList(Head(dim, dim // heads, block) for _ in range(heads))
        self.proj = nn.Linear(dim, dim)
        self.ffn = mlp(dim, 4 * dim, dim, last_relu=False)
        self.ln1, self.ln2, self.ln_f = (nn.LayerNorm(dim) for _ in range(3))
        self.lm_head = nn.Linear(dim, vocab)

    def forward(self, ids: Tensor) -> Tensor:
        steps = torch.arange(ids.shape[1], device=ids.device)
        x = self.tokens(ids) + self.positions(steps)
        h = self.ln1(x)
        x = x + self.proj(torch.cat([head(h) for head in self.heads], dim=-1))
        x = x + self.ffn(self.ln2(x))
        return self.lm_head(self.ln_f(x))

    @staticmethod
    def inputs(batch: int) -> tuple[Tensor, ...]:
        return (torch.randint(65, (batch, 16)),)


class NAM(nn.Module):
    """A neural additive model: an MLP for each of 20 features, and their sum."""

    def __init__(self) -> None:
        super().__init__()
        self.nets = nn.ModuleList(mlp(1, 64, 32, 1, last_relu=False) for _ in range(20))
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        terms = [net(x[:, i].unsqueeze(1)) for i, net in enumerate(self.nets)]
        return torch.cat(terms, dim=-1).sum(dim=-1) + self.bias

    @staticmethod
    def inputs(batch: int) -> tuple[Tensor, ...]:
        return (torch.randn(batch, 20),)


class UnrolledGRU(nn.Module):
    """A hand-written GRU cell over 12 steps, with a prediction at each."""

    def __init__(self, width: int = 32, hidden: int = 64) -> None:
        super().__init__()
        self.x2h, self.h2h = nn.Linear(width, 3 * hidden), nn.Linear(hidden, 3 * hidden)
        self.readout = nn.Linear(hidden, 10)

    def forward(self, x: Tensor) -> Tensor:
        h, outputs = x.new_zeros(x.shape[0], self.h2h.in_features), []
        for t in range(x.shape[1]):
            xr, xz, xn = self.x2h(x[:, t]).chunk(3, dim=1)
            hr, hz, hn = self.h2h(h).chunk(3, dim=1)
            r, z = torch.sigmoid(xr + hr), torch.sigmoid(xz + hz)
            h = (1 - z) * torch.tanh(xn + r * hn) + z * h
            outputs.append(self.readout(h))
        return torch.stack(outputs, dim=1)

    @staticmethod
    def inputs(batch: int) -> tuple[Tensor, ...]:
        return (torch.randn(batch, 12, 32),)


MODELS: dict[str, Any] = {
    "dlrm": DLRM,
    "deepfm": DeepFM,
    "mmoe": MMoE,
    "ft_transformer": FTTransformer,
    "ensemble": Ensemble,
    "gpt_heads": TutorialGPT,
    "nam": NAM,
    "gru": UnrolledGRU,
}


def make(name: str, batch: int) -> tuple[nn.Module, tuple[Tensor, ...]]:
    """Returns (model, args). The weights depend on the name alone."""
    torch.manual_seed(0)
    model = MODELS[name]().eval()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d):
            module.running_mean.normal_(std=0.1)
            module.running_var.uniform_(0.5, 1.5)
    return model, model.inputs(batch)
