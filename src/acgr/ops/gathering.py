"""Gathering neighbourhoods on a CPU, in one pass each. bfloat16 is handled as its bits, which NumPy can hold."""

import numpy as np
import torch
from numba import types, uint32, uint64
from torch import Tensor

from acgr.compiled import compiled

DTYPES = (torch.float32, torch.bfloat16)

_INT, _FLOATS = types.int64, types.float32[::1]
BITS = (types.uint32[::1], types.uint16[::1])


def as_bits(tensor: Tensor) -> np.ndarray:
    """The tensor's own memory."""
    return tensor.view(torch.uint32 if tensor.dtype == torch.float32 else torch.uint16).numpy()


# Indices are unsigned throughout: a check for negative ones would keep the loops from being vectorised.
@compiled(
    [(each, _FLOATS, _FLOATS, each, types.int32[:, :, :, ::1], _INT[::1], _INT, _INT, _INT) for each in BITS],
)
def sum_neighbours(
    out: np.ndarray,
    events: np.ndarray,
    gain: np.ndarray,
    frames: np.ndarray,
    index: np.ndarray,
    cells: np.ndarray,
    side: int,
    channels: int,
    taps: int,
) -> None:
    """For each of `cells`, the sum of the sources at every offset. An empty `gain` or `frames` leaves those out.

    A row of `out` has `taps` times `channels` values. One tap more than there are offsets holds the node itself.
    """
    width, voxels = index.shape[3], index.ravel()
    plane, shift = index.shape[2] * width, uint32(32 - 8 * out.itemsize)
    wide, run = uint64(channels), uint64(side * channels)
    sums = np.empty(taps * channels, np.float32)
    sum_bits = sums.view(np.uint32)
    for node, cell in enumerate(cells):
        corner = cell - side // 2 * (width + 1)
        if len(frames):
            frame_corner = cell // (plane * index.shape[1]) * plane + corner % plane
            for dy in range(side):
                source, target = uint64((frame_corner + dy * width) * channels), uint64(dy) * run
                for step in range(run):
                    sum_bits[target + step] = uint32(frames[source + step]) << shift
        else:
            sums[:] = 0
        for dy in range(side):
            for dx in range(side):
                voxel, tap = corner + dy * width + dx, uint64((dy * side + dx) * channels)
                same, before = voxels[uint64(voxel)], voxels[uint64(voxel - plane)] * (len(gain) > 0)
                if same:
                    for step in range(wide):
                        sums[tap + step] += events[uint64(same - 1) * wide + step]
                if before:
                    for step in range(wide):
                        sums[tap + step] += events[uint64(before - 1) * wide + step] * gain[step]
        if taps > side * side:
            source, target = uint64(voxels[uint64(cell)] - 1) * wide, uint64(side) * run
            for step in range(wide):
                sums[target + step] = events[source + step]
        half, target = uint32((1 << shift) >> 1), uint64(node * len(sums))
        for step in range(uint64(len(sums))):
            out[target + step] = uint32(sum_bits[step] + half) >> shift
