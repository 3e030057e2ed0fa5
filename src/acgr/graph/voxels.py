"""Counting events into voxels. Marking a map and reading it back in order is cheaper than sorting the events."""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np
from numba import types

from acgr.compiled import compiled
from acgr.errors import InputError
from acgr.graph.timing import Timing
from acgr.graph.window import Window
from acgr.recordings import EVENT_DTYPE

PATCH = 2
EVENT_INPUTS = PATCH * PATCH * 2


class Voxels(NamedTuple):
    """The event nodes of a `Graph`, as host arrays."""

    index: np.ndarray  # type: ignore[assignment]
    cells: np.ndarray
    places: np.ndarray
    """(4, N): each node's sample, slice, row and column."""
    counts: np.ndarray
    last_slice: int
    last_cells: np.ndarray
    """For a single window, where the nodes of `last_slice` lie in their plane."""

    @property
    def last_nodes(self) -> slice:
        return slice(len(self.counts) - len(self.last_cells), len(self.counts))


def columns(events: np.ndarray) -> list[np.ndarray]:
    """The fields t, x, y and p, in the types of `COLUMNS`."""
    return [events[name].astype(EVENT_DTYPE[name], copy=False) for name in "txyp"]


def find_voxels(windows: Sequence[Window], timing: Timing, radius: int, earlier: Voxels | None = None) -> Voxels:
    """Of equally sized windows. `earlier` holds the same window's slices before these events."""
    sizes = {(window.width, window.height) for window in windows}
    if len(sizes) != 1:
        raise InputError(f"a batch needs windows of one size, got {sorted(sizes)}")
    length = timing.slice_length
    ends = [
        (int(each.events["t"][end]) - each.anchor) // length for each in windows if len(each.events) for end in (0, -1)
    ]
    first, last = min(ends, default=0), max(ends, default=0)
    height, width = (-(-side // PATCH) + 2 * radius for side in (windows[0].height, windows[0].width))
    # One plane before the slices holds the continued slice; one after them is empty, for the backward pass.
    index = np.zeros((len(windows), last - first + 3, height, width), np.int32)
    used_rows = np.zeros(index.shape[:3], bool)
    keys = [np.empty(len(each.events), np.int64) for each in windows]
    found = [
        _mark(*columns(each.events), each.anchor + first * length, length, radius, index[n], used_rows[n], keys[n])
        for n, each in enumerate(windows)
    ]
    if min(found) < 0:
        raise InputError("a window's events must be in time order, inside its sensor, and of polarity 0 or 1")
    places, counts = np.empty((5, sum(found)), np.int64), np.zeros((sum(found), EVENT_INPUTS), np.int32)
    for sample in range(len(windows)):
        _number(index[sample], used_rows[sample], sample, first, radius, sum(found[:sample]), places)
        _count(keys[sample], index[sample].ravel(), counts)

    cells, last_plane = places[0], (last - first + 1) * height * width
    last_cells = cells[cells.searchsorted(last_plane) :] - last_plane
    if earlier is not None and earlier.last_slice == first - 1:
        cells = np.concatenate([cells, earlier.last_cells])
        index.ravel()[earlier.last_cells] = np.arange(len(counts) + 1, len(cells) + 1)
    return Voxels(index, cells, places[1:], counts, last, last_cells)


# Columns, not records: Numba gives equal record types, such as one read by `np.load`, types that do not mix.
COLUMNS = tuple(types.Array(numba.from_dtype(EVENT_DTYPE[name]), 1, "A", readonly=True) for name in "txyp")
_PLANES, _ROWS = types.int32[:, :, ::1], types.boolean[:, ::1]
_INT = types.int64


@compiled(_INT(*COLUMNS, _INT, _INT, _INT, _PLANES, _ROWS, _INT[::1]))
def _mark(
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
    start: int,
    length: int,
    radius: int,
    index: np.ndarray,
    used_rows: np.ndarray,
    keys: np.ndarray,
) -> int:
    """Mark the voxels with events in one window's `index`, whose plane 1 is `length` microseconds from `start`.

    Returns their number, or -1 if an event lies outside. An event's key becomes its voxel's place in the flattened
    `index`, times `EVENT_INPUTS`, plus its input: by row, column and polarity.
    """
    count, plane, began = 0, 1, start
    for event in range(len(t)):
        if not 0 <= t[event] - began < length:
            plane = (t[event] - start) // length + 1
            began = start + (plane - 1) * length
        row, column = (y[event] >> 1) + radius, (x[event] >> 1) + radius
        inside = 0 < plane < len(index) - 1 and row < index.shape[1] - radius and column < index.shape[2] - radius
        if not inside or p[event] > 1:
            return -1
        count += 1 - index[plane, row, column]
        index[plane, row, column] = used_rows[plane, row] = 1
        voxel = (plane * index.shape[1] + row) * index.shape[2] + column
        keys[event] = voxel * EVENT_INPUTS + (y[event] & 1) * 4 + (x[event] & 1) * 2 + p[event]
    return count


@compiled((_PLANES, _ROWS, _INT, _INT, _INT, _INT, types.int64[:, ::1]))
def _number(
    index: np.ndarray, used_rows: np.ndarray, sample: int, first_slice: int, radius: int, node: int, places: np.ndarray
) -> None:
    """Number the marked voxels from `node` on, and fill `places` with their cell, sample, slice, row and column."""
    planes, height, width = index.shape
    marked = np.empty(width, np.int64)
    for plane, row in zip(*np.nonzero(used_rows)):  # noqa: B905 (Numba has no strict zip)
        found = 0
        for column in range(width):
            marked[found] = column
            found += index[plane, row, column]
        for column in marked[:found]:
            places[0, node] = ((sample * planes + plane) * height + row) * width + column
            places[1, node], places[2, node] = sample, first_slice + plane - 1
            places[3, node], places[4, node] = row - radius, column - radius
            node += 1
            index[plane, row, column] = node


@compiled((_INT[::1], types.int32[::1], types.int32[:, ::1]))
def _count(keys: np.ndarray, nodes: np.ndarray, counts: np.ndarray) -> None:
    for key in keys:
        counts[nodes[key // EVENT_INPUTS] - 1, key % EVENT_INPUTS] += 1
