"""The sparse convolution in plain PyTorch, for any device and type: gather a chunk of neighbourhoods, and multiply."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

CHUNK_BYTES = 1 << 26


def convolve(
    events: Tensor,
    previous_gain: Tensor | None,
    frames: Tensor | None,
    weight: Tensor,
    index: Tensor,
    cells: Tensor,
    count: int,
) -> Tensor:
    out, matrix = events.new_empty(count, weight.shape[-1]), weight.flatten(0, 2)
    for nodes, gathered in _neighbourhoods(events, previous_gain, frames, index, cells[:count], len(weight)):
        torch.mm(gathered, matrix, out=out[nodes])
    return out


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
    for nodes, gathered in _neighbourhoods(events, previous_gain, frames, index, cells[: len(grad)], side):
        total += (gathered.T @ grad[nodes]).view(shape)
    return total.to(grad.dtype)


def _neighbourhoods(
    events: Tensor, previous_gain: Tensor | None, frames: Tensor | None, index: Tensor, cells: Tensor, side: int
) -> Iterator[tuple[slice, Tensor]]:
    """Chunks of nodes, each with the sum of its neighbours at every offset: (nodes, side * side * channels)."""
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

    step = max(CHUNK_BYTES // (side * side * channels * events.element_size()), 1)
    for start in range(0, len(cells), step):
        nodes = slice(start, min(start + step, len(cells)))
        found = index.view(-1).index_select(0, (cells[nodes, None] + offsets).view(-1))
        if previous_gain is None:
            gathered = rows.index_select(0, found)
        else:
            found[1::2] += len(events) + 1
            gathered = F.embedding_bag(found.view(-1, 2), rows, mode="sum")
        if frames is not None:
            gathered.view(-1, side * channels).add_(runs.index_select(0, run_starts[nodes].view(-1)))
        yield nodes, gathered.view(-1, side * side * channels)
