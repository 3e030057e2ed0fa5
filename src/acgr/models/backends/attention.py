"""Deformable attention (Zhu et al., 2021) in plain PyTorch, and the transformer layer around it."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

Shapes = Sequence[tuple[int, int]]
"""Each level's height and width."""


class Projection(nn.Linear):
    """A hidden matrix, which the optimiser treats as it does a convolution."""

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        nn.init.zeros_(self.bias)


class Locator(nn.Linear):
    """Its outputs say where to sample, so the optimiser moves it slowly."""


class DeformableAttention(nn.Module):
    """Each query and head sums a few bilinear samples of every level, at offsets and with weights that it predicts."""

    def __init__(self, width: int, heads: int, levels: int, points: int) -> None:
        super().__init__()
        self.layout = (heads, levels, points)
        self.offsets = Locator(width, heads * levels * points * 2)
        self.shares = nn.Linear(width, heads * levels * points)
        self.value, self.output = Projection(width, width), Projection(width, width)
        # At first each head looks its own way, one cell further with each point, and weighs all points alike.
        angles = torch.arange(heads) * (2 * math.pi / heads)
        ways = F.normalize(torch.stack([angles.cos(), angles.sin()], -1), p=math.inf, dim=-1)
        offsets = ways[:, None, None] * torch.arange(1, points + 1)[:, None]
        self.offsets.bias = nn.Parameter(offsets.repeat(1, levels, 1, 1).flatten())
        for parameter in (self.offsets.weight, *self.shares.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, queries: Tensor, references: Tensor, sources: Tensor, shapes: Shapes) -> Tensor:
        """`queries` (B, Q, C) look around `references` (Q, 2), x and y in [0, 1], in the levels' cells (B, S, C)."""
        heads, levels, points = self.layout
        sides, steps, starts = _cell_layout(tuple(shapes), len(queries), heads, points, queries.device)
        shares = self.shares(queries).unflatten(2, (heads, -1)).softmax(-1, torch.float32).flatten(2)
        # With x and y first, the work runs along whole rows. bfloat16 cannot place a sample to a fraction of a cell.
        offsets = self.offsets(queries).unflatten(2, (-1, 2)).movedim(-1, 0)
        offsets = offsets.to(torch.float32, memory_format=torch.contiguous_format)
        cells, nearness = _either_side(torch.addcmul(offsets - 0.5, references.T[:, None, :, None], sides), sides)
        cells = cells * steps
        rows = (cells[:, 1] + starts)[:, None] + cells[:, 0]
        weights = (nearness[:, 1] * shares)[:, None] * nearness[:, 0]
        # One weighted sum of rows serves every level, and stores no sample.
        values = self.value(sources)
        corners = F.embedding_bag(
            rows.reshape(-1, levels * points),
            values.float().view(-1, values.shape[2] // heads),
            mode="sum",
            per_sample_weights=weights.reshape(-1, levels * points),
        )
        return self.output(corners.view(4, *queries.shape).sum(0).to(values.dtype))


def _either_side(places: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
    """The cells before and after each place, and their weights in a linear interpolation: zero outside the level."""
    before = places.detach().floor()
    beyond, cells = places - before, before.int()
    cells = torch.stack([cells, cells + 1])
    inside = cells.clamp(min=0).minimum(sides - 1)
    return inside, torch.stack([1 - beyond, beyond]) * (inside == cells)


@cache
@torch.inference_mode(False)  # Cached tensors may meet training later.
def _cell_layout(shapes: Shapes, batch: int, heads: int, points: int, device: torch.device) -> tuple[Tensor, ...]:
    """For each head, level and point: the level's x and y sides, their steps among the values' rows, and its first row.

    Uploaded once: a CUDA graph cannot copy from the host, and reads them for as long as it lives.
    """
    heights, widths = np.array(shapes).T
    areas = heights * widths
    sample, head, level, _ = np.indices((batch, heads, len(shapes), points)).reshape(4, batch, 1, -1)
    sides, steps = [widths[level], heights[level]], [np.full_like(level, heads), widths[level] * heads]
    starts = (sample * areas.sum() + (areas.cumsum() - areas)[level]) * heads + head
    return tuple(torch.tensor(np.array(each), dtype=torch.int32, device=device) for each in (sides, steps, starts))


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.output = (Projection(width, width) for _ in range(4))

    def forward(self, queries: Tensor, values: Tensor) -> Tensor:
        parts = self.query(queries), self.key(queries), self.value(values)
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        return self.output(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))


class Residual(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout, self.norm = nn.Dropout(dropout), nn.LayerNorm(width)

    def forward(self, tokens: Tensor, change: Tensor) -> Tensor:
        return self.norm(tokens + self.dropout(change))


class TransformerLayer(nn.Module):
    """Full attention among the tokens if `mixes`, deformable attention into the sources, and a feed-forward part."""

    def __init__(
        self, width: int, heads: int, points: int, feedforward: int, dropout: float, levels: int, mixes: bool
    ) -> None:
        super().__init__()
        self.mix = SelfAttention(width, heads) if mixes else None
        self.gather = DeformableAttention(width, heads, levels, points)
        self.feed = nn.Sequential(
            Projection(width, feedforward), nn.ReLU(inplace=True), nn.Dropout(dropout), Projection(feedforward, width)
        )
        self.sums = nn.ModuleList(Residual(width, dropout) for _ in range(2 + mixes))

    def forward(
        self, tokens: Tensor, codes: Tensor | float, references: Tensor, sources: Tensor, shapes: Shapes
    ) -> Tensor:
        """The position `codes` decide where a token looks, and are not part of what it passes on."""
        if self.mix:
            tokens = self.sums[0](tokens, self.mix(tokens + codes, tokens))
        tokens = self.sums[-2](tokens, self.gather(tokens + codes, references, sources, shapes))
        return self.sums[-1](tokens, self.feed(tokens))
