"""The graph with its edges written out, in PyTorch Geometric's conventions."""

from enum import IntEnum
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from acgr.graph.lattice import Graph


class EdgeType(IntEnum):
    FRAME_TO_FRAME = 0
    SAME_SLICE = 1
    PREVIOUS_SLICE = 2
    FRAME_TO_EVENT = 3
    EVENT_TO_FRAME = 4


class ExplicitGraph(NamedTuple):
    """Frame nodes come first, row by row, then event nodes. `Data(**graph._asdict())` makes PyG's object of it."""

    x: Tensor
    """(N, C): the embedded nodes."""
    pos: Tensor
    """(N, 3): (time - anchor) / window, y / height, x / width."""
    node_type: Tensor
    """(N,): 0 for a frame patch, 1 for an event voxel."""
    edge_index: Tensor
    """(2, E): messages go from row 0 to row 1."""
    edge_attr: Tensor
    """(E, 2): the (x, y) of (source - target) / (2 radius) + 0.5."""
    edge_type: Tensor
    """(E,): an `EdgeType`, which selects the gain on the source."""


def explicit_graph(graph: Graph, features: Tensor, cross_edges: bool = True) -> ExplicitGraph:
    """Write out the graph of a single window, whose nodes have `features`."""
    radius, device = graph.radius, features.device
    padded_width, plane = graph.index.shape[3], graph.index[0, 0].numel()
    frame_count = len(features) - len(graph.counts)
    nodes = torch.arange(len(features), device=device)
    frame_nodes, event_nodes = nodes[:frame_count], nodes[frame_count:]

    frame_map = F.pad(frame_nodes.view(-1, *graph.size) + 1, (radius,) * 4).sum(0).flatten() - 1
    event_map = torch.where(graph.index > 0, graph.index + (frame_count - 1), -1).flatten().long()
    frame_cells = (frame_map >= 0).nonzero()[:, 0]
    early = graph.slices < 0

    edges = []
    for dy, dx in product(range(-radius, radius + 1), repeat=2):
        step = dy * padded_width + dx
        pairs = {
            EdgeType.FRAME_TO_FRAME: (frame_map[frame_cells + step], frame_nodes),
            EdgeType.SAME_SLICE: (event_map[graph.cells + step], event_nodes),
            EdgeType.PREVIOUS_SLICE: (event_map[graph.cells - plane + step], event_nodes),
        }
        if cross_edges:
            pairs[EdgeType.FRAME_TO_EVENT] = (frame_map[graph.cells % plane + step], event_nodes)
            pairs[EdgeType.EVENT_TO_FRAME] = (event_nodes[early], frame_map[graph.cells[early] % plane - step])
        for kind, pair in pairs.items():
            ends = torch.stack(pair)
            ends = ends[:, (ends >= 0).all(0)]
            edges.append(torch.cat([ends, ends.new_tensor([[dx], [dy], [kind]]).expand(-1, ends.shape[1])]))
    table = torch.cat(edges, 1)
    return ExplicitGraph(
        x=features,
        pos=torch.cat([graph.frame_positions().flatten(0, 2), graph.event_positions()]),
        node_type=(nodes >= frame_count).long(),
        edge_index=table[:2],
        edge_attr=table[2:4].T / (2 * radius) + 0.5,
        edge_type=table[4],
    )
