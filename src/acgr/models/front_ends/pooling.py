"""Max pooling of nodes onto coarser lattices."""

import torch
import torch.nn.functional as F
from torch import Tensor

from acgr.graph import Graph

NO_NODE = -torch.inf


def pool_planes(planes: Tensor, side: int) -> Tensor:
    """(P, h, w, C) planes to cells of `side` by `side`; cells at the edge may be smaller."""
    return planes if side == 1 else F.max_pool2d(planes.permute(0, 3, 1, 2), side, ceil_mode=True).permute(0, 2, 3, 1)


def pool_nodes(
    graph: Graph, frames: Tensor | None, events: Tensor, side: int, earlier: Tensor | None, empty: float = 0.0
) -> Tensor:
    """The maximum over each cell's nodes in all slices, those in `earlier` included, as (B, h, w, C).

    Features come from a ReLU, so the zero of an empty cell never wins over a node.
    """
    height, width = (-(-cells // side) for cells in graph.size)
    if earlier is not None:
        planes = earlier
    elif frames is not None:
        planes = graph.per_sample(pool_planes(frames, side), empty)
    else:
        planes = events.new_full((len(graph.index), height, width, events.shape[1]), empty)
    cells = (graph.samples * height + graph.rows // side) * width + graph.columns // side
    return planes.flatten(0, 2).scatter_reduce(0, cells[:, None].expand_as(events), events, "amax").view_as(planes)


def pool_times(graph: Graph, side: int, earlier: Tensor | None) -> Tensor:
    """The time of each cell's newest node, or `NO_NODE`, as (B, h, w, 1)."""
    frames = graph.frame_times[:, None, None, None].expand(-1, *graph.size, 1) if len(graph.patches) else None
    return pool_nodes(graph, frames, graph.times[:, None], side, earlier, NO_NODE)
