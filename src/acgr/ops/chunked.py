"""The sparse convolution without Triton: gather a cache-sized chunk of neighbourhoods, then multiply it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from acgr.ops import gathering

CHUNK_BYTES_PER_THREAD = 1 << 20
ACCELERATOR_CHUNK_BYTES = 1 << 28
FEW_NODES = 400
ROW_MULTIPLE = 32
"""Gathered rows are multiplied in multiples of this many, so that a CPU needs kernels for few shapes."""


class _Sources(NamedTuple):
    events: Tensor
    previous_gain: Tensor | None
    frames: Tensor | None
    index_map: Tensor
    side: int


def padded_rows(count: int) -> int:
    return count + -count % ROW_MULTIPLE


def node_product(nodes: Tensor, matrix: Tensor) -> Tensor:
    """`nodes @ matrix`. A CPU compiles a bfloat16 kernel for each new number of rows, which dwarfs a small product."""
    if nodes.is_cpu and nodes.dtype == torch.bfloat16 and len(nodes) < FEW_NODES:
        return (nodes.float() @ matrix.float()).bfloat16()
    return nodes @ matrix


def chunk_rows(width: int, like: Tensor) -> int:
    """How many gathered rows of this width are multiplied at once."""
    budget = CHUNK_BYTES_PER_THREAD * torch.get_num_threads() if like.is_cpu else ACCELERATOR_CHUNK_BYTES
    return max(budget // (width * like.element_size() * ROW_MULTIPLE), 1) * ROW_MULTIPLE


def convolve(
    events: Tensor,
    previous_gain: Tensor | None,
    frames: Tensor | None,
    weight: Tensor,
    index: Tensor,
    cells: Tensor,
    count: int,
) -> Tensor:
    out = events.new_empty(padded_rows(count), weight.shape[-1])
    matrix = weight.flatten(0, 2)
    for nodes, gathered in _neighbourhoods(_Sources(events, previous_gain, frames, index, len(weight)), cells[:count]):
        torch.mm(gathered, matrix, out=out[nodes.start : nodes.start + len(gathered)])
    return out[:count]


def weight_gradient(
    events: Tensor,
    previous_gain: Tensor | None,
    frames: Tensor | None,
    grad: Tensor,
    index: Tensor,
    cells: Tensor,
    side: int,
) -> Tensor:
    shape = (side, side, events.shape[1], grad.shape[1])
    total = grad.new_zeros(shape, dtype=torch.promote_types(grad.dtype, torch.float32))
    for nodes, gathered in _neighbourhoods(_Sources(events, previous_gain, frames, index, side), cells[: len(grad)]):
        total += (gathered[: nodes.stop - nodes.start].T @ grad[nodes]).view(shape)
    return total.to(grad.dtype)


def _neighbourhoods(sources: _Sources, cells: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Chunks of nodes, each with the sum of its neighbours at every offset: (nodes, side * side * channels).

    Rows past the chunk's nodes are padding, and a chunk is overwritten by the next.
    """
    events = sources.events
    rows = chunk_rows(sources.side**2 * events.shape[1], events)
    chunks = [slice(start, min(start + rows, len(cells))) for start in range(0, len(cells), rows)]
    gather = _gather_on_cpu if events.is_cpu and events.dtype in gathering.DTYPES else _gather_anywhere
    return gather(sources, cells, chunks) if chunks else iter(())


def _gather_on_cpu(sources: _Sources, cells: Tensor, chunks: list[slice]) -> Iterator[tuple[slice, Tensor]]:
    events, previous_gain, frames, index, side = sources
    buffer = events.new_empty(padded_rows(chunks[0].stop), side**2 * events.shape[1])
    out = gathering.as_bits(buffer).ravel()
    arrays = (
        events.detach().float().numpy().ravel(),
        np.empty(0, np.float32) if previous_gain is None else previous_gain.detach().float().numpy(),
        out[:0] if frames is None else gathering.as_bits(frames).ravel(),
    )
    for nodes in chunks:
        gathering.sum_neighbours(out, *arrays, index.numpy(), cells.numpy()[nodes], side, events.shape[1], side**2)
        yield nodes, buffer[: padded_rows(nodes.stop - nodes.start)]


def _gather_anywhere(sources: _Sources, cells: Tensor, chunks: list[slice]) -> Iterator[tuple[slice, Tensor]]:
    events, previous_gain, frames, index, side = sources
    channels, padded_width = events.shape[1], index.shape[3]
    plane = index.shape[2] * padded_width
    steps = torch.arange(side, device=cells.device) - side // 2
    offsets = (steps[:, None] * padded_width + steps).view(-1, 1)
    rows = F.pad(events, (0, 0, 1, 0))
    if previous_gain is not None:
        offsets = torch.cat([offsets, offsets - plane], 1)
        rows = torch.cat([rows, rows * previous_gain])
    offsets = offsets.flatten()
    if frames is not None:
        # A row of a neighbourhood is one run of memory in the frame's plane.
        runs = frames.contiguous().view(-1).unfold(0, side * channels, channels)
        run_starts = (cells // (plane * index.shape[1]) * plane + cells % plane - side // 2)[:, None]
        run_starts = run_starts + steps * padded_width

    for nodes in chunks:
        found = index.view(-1).index_select(0, (cells[nodes, None] + offsets).view(-1))
        if previous_gain is None:
            gathered = rows.index_select(0, found)
        else:
            found[1::2] += len(events) + 1
            gathered = F.embedding_bag(found.view(-1, 2), rows, mode="sum")
        if frames is not None:
            gathered.view(-1, side * channels).add_(runs.index_select(0, run_starts[nodes].view(-1)))
        yield nodes, gathered.view(-1, side * side * channels)
