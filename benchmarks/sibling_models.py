"""Small models with repeated branches, in the styles that people write them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn, Tensor


class LayeredExtraction(nn.Module):
    """Two levels of shared and task experts; the tasks come back in a dict."""

    tasks = ("click", "like", "share")

    def __init__(self) -> None:
        super().__init__()
        self.levels = nn.ModuleList(self._level(size) for size in (96, 48))
        self.heads = nn.ModuleDict({task: nn.Linear(48, 1) for task in self.tasks})

    def _level(self, size: int) -> nn.ModuleDict:
        level = nn.ModuleDict()
        for owner in (*self.tasks, "shared"):
            level[f"{owner}_experts"] = nn.ModuleList(
                nn.Sequential(nn.Linear(size, 48), nn.LeakyReLU(), nn.Dropout())
                for _ in range(2)
            )
            level[f"{owner}_gate"] = nn.Linear(size, 4, bias=False)
        return level

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        state = dict.fromkeys((*self.tasks, "shared"), x)
        for level in self.levels:
            shared = [expert(state["shared"]) for expert in level["shared_experts"]]
            for task in self.tasks:
                own = [expert(state[task]) for expert in level[f"{task}_experts"]]
                gate = level[f"{task}_gate"](state[task]).softmax(-1)
                choices = torch.stack(own + shared, dim=2)
                state[task] = torch.bmm(choices, gate[:, :, None])[:, :, 0]
            state["shared"] = shared[0] + shared[1]
        return {task: self.heads[task](state[task]).sigmoid() for task in self.tasks}

    @staticmethod
    def inputs(batch: int) -> tuple[Tensor, ...]:
        return (torch.randn(batch, 96),)


class SoftExperts(nn.Module):
    """Gated experts, each added to a running sum."""

    def __init__(self, width: int = 48, hidden: int = 96, count: int = 12) -> None:
        super().__init__()
        self.router = nn.Linear(width, count)
        self.gate, self.up, self.down = (
            nn.ModuleList(nn.Linear(*sizes, bias=False) for _ in range(count))
            for sizes in [(width, hidden), (width, hidden), (hidden, width)]
        )

    def forward(self, x: Tensor) -> Tensor:
        shares, total = self.router(x).softmax(1), torch.zeros_like(x)
        for i in range(len(self.up)):
            y = self.down[i](F.silu(self.gate[i](x)) * self.up[i](x))
            total += shares[:, i, None] * y
        return total

    @staticmethod
    def inputs(batch: int) -> tuple[Tensor, ...]:
        return (torch.randn(batch, 48),)


class TextbookLSTM(nn.Module):
    """A cell with two Linears for each of its four gates, over eight steps."""

    def __init__(self, width: int = 24, hidden: int = 48) -> None:
        super().__init__()
        self.hidden = hidden
        self.from_x = nn.ModuleList(nn.Linear(width, hidden) for _ in range(4))
        self.from_h = nn.ModuleList(
            nn.Linear(hidden, hidden, bias=False) for _ in range(4)
        )
        self.out = nn.Linear(hidden, 5)

    def forward(self, x: Tensor) -> Tensor:
        h = c = x.new_zeros(x.shape[0], self.hidden)
        for step in x.unbind(1):
            i, f, g, o = (u(step) + v(h) for u, v in zip(self.from_x, self.from_h))
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return self.out(h)

    @staticmethod
    def inputs(batch: int) -> tuple[Tensor, ...]:
        return (torch.randn(batch, 8, 24),)


class WideAndDeep(nn.Module):
    """Tables of unequal length and width, bags of past items, and an MLP."""

    vocabularies = [40 + 300 * i for i in range(18)]

    def __init__(self) -> None:
        super().__init__()
        widths = [(8, 8, 16)[i % 3] for i in range(18)]
        self.deep = nn.ModuleList(map(nn.Embedding, self.vocabularies, widths))
        self.wide = nn.ModuleList(nn.Embedding(size, 1) for size in self.vocabularies)
        self.histories = nn.ModuleList(
            nn.EmbeddingBag(500 * i, 12, padding_idx=0) for i in range(1, 7)
        )
        self.mlp = nn.Sequential(
            nn.Linear(sum(widths) + 6 * 12, 96), nn.GELU(), nn.Linear(96, 1)
        )

    def forward(self, ids: Tensor, past: Tensor) -> Tensor:
        columns = ids.unbind(1)
        features = [table(column) for table, column in zip(self.deep, columns)]
        features += [bag(past[:, i]) for i, bag in enumerate(self.histories)]
        wide = sum(table(column) for table, column in zip(self.wide, columns))
        return self.mlp(torch.cat(features, -1)) + wide

    @classmethod
    def inputs(cls, batch: int) -> tuple[Tensor, ...]:
        ids = [torch.randint(size, (batch,)) for size in cls.vocabularies]
        return torch.stack(ids, 1), torch.randint(500, (batch, 6, 5))


class AttributeHeads(nn.Module):
    """A trunk, then an adapter and a classifier for each of ten outputs."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(100, width), nn.Tanh())
        self.adapters = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 8), nn.GELU(), nn.Linear(8, width)
            )
            for _ in range(10)
        )
        self.heads = nn.ModuleList(nn.Linear(width, 2 + i % 4) for i in range(10))

    def forward(self, x: Tensor) -> list[Tensor]:
        h = self.trunk(x)
        return [
            F.log_softmax(head(h + adapter(h)), -1)
            for adapter, head in zip(self.adapters, self.heads)
        ]

    @staticmethod
    def inputs(batch: int) -> tuple[Tensor, ...]:
        return (torch.randn(batch, 100),)


class FieldAttention(nn.Module):
    """Two layers of attention over ten fields, with three matrices for each head."""

    def __init__(self, width: int = 32, heads: int = 4) -> None:
        super().__init__()
        size = (width, width // heads)
        self.layers = nn.ModuleList(
            nn.ParameterList(torch.randn(size) / 6 for _ in range(3 * heads))
            for _ in range(2)
        )
        self.score = nn.Linear(10 * width, 1)

    def forward(self, x: Tensor) -> Tensor:
        for matrices in self.layers:
            parts = [x @ matrix for matrix in matrices]
            heads = map(
                F.scaled_dot_product_attention, parts[::3], parts[1::3], parts[2::3]
            )
            x = torch.relu(x + torch.cat(list(heads), 2))
        return self.score(x.flatten(1))

    @staticmethod
    def inputs(batch: int) -> tuple[Tensor, ...]:
        return (torch.randn(batch, 10, 32),)


MODELS: dict[str, Any] = {
    "extraction": LayeredExtraction,
    "soft_experts": SoftExperts,
    "lstm_gates": TextbookLSTM,
    "wide_deep": WideAndDeep,
    "attributes": AttributeHeads,
    "field_attention": FieldAttention,
}


def make(name: str, batch: int) -> tuple[nn.Module, tuple[Tensor, ...]]:
    """The model, in eval mode, and its inputs; the same in every process."""
    torch.manual_seed(0)
    model = MODELS[name]().eval()
    return model, model.inputs(batch)
