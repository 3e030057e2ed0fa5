"""Pooling of layer 1's nodes over all slices, and of planes onto coarser lattices."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from acgr.graph import Graph
from acgr.models.config import EncoderConfig

POOLING = 4
NO_NODE = -torch.inf
OLDEST_EVENT = -1.0


def pool_planes(planes: Tensor, side: int) -> Tensor:
    """(P, h, w, C) planes to cells of `side` by `side`; cells at the edge may be smaller."""
    return planes if side == 1 else F.max_pool2d(planes.permute(0, 3, 1, 2), side, ceil_mode=True).permute(0, 2, 3, 1)


class Pool(NamedTuple):
    """The maxima over the nodes so far, as (B, h, w, C) planes, by the side of their cells."""

    frames: dict[int, Tensor]
    events: dict[int, Tensor]
    """Faded as of the anchor, so that a later slice changes only its own cells."""
    times: Tensor
    """(B, h, w, 1): the time of the newest node in each of layer 2's cells, or `NO_NODE`."""
    full: bool
    """Whether every sample has a frame, and so every cell a node."""
    dtype: torch.dtype
    """Of the nodes."""


class FadingPooling(nn.Module):
    """A cell's strongest frame node, plus its strongest event node after each has faded with its age.

    A plain maximum over all slices smears a moving edge along its path. The channels fade at rates from 0 to
    `config.fade`, so together they tell where the edge is now. Without `fade` the plain maximum is taken.
    Features come from a ReLU, so the zero of an empty cell never wins over a node.
    """

    rates: Tensor

    def __init__(self, config: EncoderConfig, stages: Sequence[int]) -> None:
        super().__init__()
        self.fades, self.sides = config.fade is not None, {1 if stage == 1 else POOLING for stage in stages}
        # Rounded, so that a model fades alike in every precision.
        rates = torch.linspace(0, config.fade or 0, config.channels[0]).bfloat16().float()
        self.register_buffer("rates", rates, persistent=False)

    def forward(self, graph: Graph, frames: Tensor | None, events: Tensor, earlier: Pool | None) -> Pool:
        """Add (N, C) event nodes to `earlier`, or start from them and (F, h, w, C) frame nodes."""
        pool = earlier or self._start(graph, frames, events)
        faded = events * self.growth(graph.times[:, None], events.dtype)
        cells = {side: graph.pooled_cells(side) for side in {*self.sides, POOLING}}
        maxima = {side: _raise(pool.events[side], cells[side], faded, earlier is None) for side in self.sides}
        times = _raise(pool.times, cells[POOLING], graph.times[:, None], earlier is None)
        return pool._replace(events=maxima, times=times)

    def _start(self, graph: Graph, frames: Tensor | None, events: Tensor) -> Pool:
        def filled(side: int, value: float, channels: int, dtype: torch.dtype) -> Tensor:
            shape = (len(graph.index), *(-(-cells // side) for cells in graph.size), channels)
            return events.new_full(shape, value, dtype=dtype)

        times = filled(POOLING, NO_NODE, 1, graph.times.dtype)
        times[graph.frame_samples] = graph.frame_times[:, None, None, None]
        return Pool(
            {} if frames is None else {side: graph.per_sample(pool_planes(frames, side)) for side in self.sides},
            {side: filled(side, 0, events.shape[1], _with_range(events.dtype)) for side in self.sides},
            times,
            len(graph.patches) == len(graph.index),
            events.dtype,
        )

    def planes(self, pool: Pool, side: int) -> Tensor:
        """A new (B, h, w, C) map. Layer 2's nodes fade to their own time, and the first stage's to the newest."""
        now = pool.times if side == POOLING else pool.times.amax((1, 2), keepdim=True)
        return self.join(pool.frames.get(side), pool.events[side], now).to(pool.dtype)

    def join(self, frames: Tensor | None, events: Tensor, now: Tensor) -> Tensor:
        """Bring `events` from the anchor to `now`, and add the frames."""
        fading = self.growth(now.clamp(min=OLDEST_EVENT).neg_(), events.dtype)
        if frames is None:
            return events * fading
        return frames.addcmul(events, fading) if self.fades else frames.maximum(events)

    def growth(self, times: Tensor, dtype: torch.dtype) -> Tensor:
        """How much each channel of a node at (..., 1) `times` weighs against one at the anchor."""
        return (times * self.rates).exp_().to(_with_range(dtype))


def _with_range(dtype: torch.dtype) -> torch.dtype:
    """Seen from the anchor, late events are too large for float16."""
    return torch.float32 if dtype == torch.float16 else dtype


def _raise(planes: Tensor, cells: Tensor, values: Tensor, in_place: bool) -> Tensor:
    """Each of the flattened `cells` becomes the maximum of itself and its `values`."""
    rows = planes.flatten(0, 2)
    raised = rows.scatter_reduce_ if in_place and not values.requires_grad else rows.scatter_reduce
    return raised(0, cells[:, None].expand_as(values), values, "amax").view_as(planes)
