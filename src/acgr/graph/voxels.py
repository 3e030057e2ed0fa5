"""Counting events into voxels. Marking a map and reading it back in order is cheaper than sorting the events."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types
from torch import Tensor

from acgr.compiled import compiled
from acgr.graph.keys import EVENT_INPUTS, Keys

STRETCH = 64
"""The host skips this many empty voxels at a time."""


class Tail(NamedTuple):
    """A single window's last slice, whose nodes send messages to the next."""

    slice: int
    cells: np.ndarray
    """Where its nodes lie in their plane."""


class Voxels(NamedTuple):
    """The event nodes of a `Graph`, as host arrays or as tensors."""

    index: Any
    cells: Any
    places: Any
    """(4, N): each node's sample, slice, row and column."""
    counts: Any
    tail: Tail


def find_voxels(keys: Keys, radius: int, earlier: Tail | None = None) -> Voxels:
    """Where the keys are. `earlier` is of the same window's slices before these events."""
    continued = earlier.cells if earlier is not None and earlier.slice == keys.first_slice - 1 else _NO_CELLS
    index: Any
    find: Any
    if isinstance(keys.held, Tensor):
        index, find = keys.held.new_zeros(keys.shape, dtype=torch.int32), _on_device
    else:
        index, find = np.zeros(keys.shape, np.int32), _on_host
    cells, places, counts, last_cells = find(keys.held, index, keys.first_slice, radius, continued)
    return Voxels(index, cells, places, counts, Tail(keys.last_slice, last_cells))


def index_of(cells: Tensor, index: Tensor) -> Tensor:
    """Number `cells` in an index map."""
    index.view(-1).index_copy_(0, cells, torch.arange(1, len(cells) + 1, dtype=torch.int32, device=cells.device))
    return index


def _on_device(
    keys: Tensor, index: Tensor, first: int, radius: int, continued: np.ndarray
) -> tuple[Tensor, Tensor, Tensor, np.ndarray]:
    (_, planes, height, width), voxels = index.shape, keys // EVENT_INPUTS
    own = index.view(-1).index_fill_(0, voxels, 1).nonzero()[:, 0]
    cells = torch.cat([own, torch.from_numpy(continued).to(own.device)])
    inputs = (index_of(cells, index).view(-1)[voxels].long() - 1) * EVENT_INPUTS + keys % EVENT_INPUTS
    counts = index.new_zeros(len(own) * EVENT_INPUTS).index_add_(0, inputs, index.new_ones(len(keys)))
    rows, plane = own // width, own // (height * width)
    places = torch.stack([plane // planes, plane % planes + (first - 1), rows % height - radius, own % width - radius])
    last_cells = own[plane == planes - 2] % (height * width)
    return cells, places, counts.view(-1, EVENT_INPUTS), last_cells.numpy(force=True)


_NO_CELLS, _INTS = np.empty(0, np.int64), types.int64[::1]


@compiled((_INTS, types.int32[:, :, :, ::1], types.int64, types.int64, _INTS))
def _on_host(
    keys: np.ndarray, index: np.ndarray, first: int, radius: int, continued: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    _, planes, height, width = index.shape
    voxels, used, count = index.ravel(), np.zeros(index.size // STRETCH + 1, np.bool_), 0
    for key in keys:
        count += 1 - voxels[key // EVENT_INPUTS]
        voxels[key // EVENT_INPUTS] = used[key // EVENT_INPUTS // STRETCH] = 1

    cells, node = np.empty(count + len(continued) + 1, np.int64), 0
    for stretch in range(len(used)):
        if used[stretch]:
            for voxel in range(stretch * STRETCH, min((stretch + 1) * STRETCH, len(voxels))):
                cells[node] = voxel
                node += voxels[voxel]
    for node, cell in enumerate(continued, count):
        cells[node] = cell
    for node in range(len(cells) - 1):
        voxels[cells[node]] = node + 1

    places, last_cells, last = np.empty((4, count), np.int64), np.empty(count, np.int64), 0
    row_start = sample = plane = row = -width
    for node in range(count):
        if cells[node] >= row_start + width:
            rows = cells[node] // width
            row_start, row = rows * width, rows % height
            sample, plane = divmod(rows // height, planes)
        places[0, node], places[1, node] = sample, first + plane - 1
        places[2, node], places[3, node] = row - radius, cells[node] - row_start - radius
        last_cells[last] = cells[node] - plane * height * width
        last += sample == 0 and plane == planes - 2

    counts = np.zeros((count, EVENT_INPUTS), np.int32)
    for key in keys:
        counts[voxels[key // EVENT_INPUTS] - 1, key % EVENT_INPUTS] += 1
    return cells[:-1], places, counts, last_cells[:last]
