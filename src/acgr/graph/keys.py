"""Each event's voxel as one integer, from which a host or a device counts the voxels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numba import types, uint64
from torch import Tensor

from acgr.compiled import compiled
from acgr.errors import InputError
from acgr.graph.timing import Timing
from acgr.graph.window import Window
from acgr.recordings.words import WORDS, event_at, words
from acgr.threads import on_threads, thread_count

PATCH = 2
EVENT_INPUTS = PATCH * PATCH * 2
TASK_EVENTS = 8192


class Keys(NamedTuple):
    """A key is a place in the flattened index map, times `EVENT_INPUTS`, plus an input: by row, column and polarity."""

    held: np.ndarray | Tensor
    first_slice: int
    last_slice: int
    shape: tuple[int, int, int, int]
    """Of the index map. One plane before the slices is for a continued slice, and one after them for the gradient."""


def find_keys(windows: Sequence[Window], timing: Timing, radius: int, device: torch.device | None = None) -> Keys:
    """Of equally sized windows, as a host array or on a `device`."""
    sensor, length = (int(windows[0].width), int(windows[0].height)), timing.slice_length
    events, ends = [words(window.events) for window in windows], []
    for window, own in zip(windows, events, strict=True):
        if (window.width, window.height) != sensor:
            raise InputError(f"a batch needs windows of one size, got {sensor} and {(window.width, window.height)}")
        if len(own):
            ends += [(own.item(0) - window.anchor) // length, (own.item(-2) - window.anchor) // length]
    first, last = (int(min(ends)), int(max(ends))) if ends else (0, 0)
    shape = (last - first + 3, -(-sensor[1] // PATCH) + 2 * radius, -(-sensor[0] // PATCH) + 2 * radius)
    count = sum(map(len, events)) // 2
    staged = None if device is None else staging((count,), torch.int64, device)
    keys = rest = np.empty(count, np.int64) if staged is None else staged.numpy()
    for sample, own in enumerate(events):
        start = windows[sample].anchor + first * length
        if not _fill(rest, own, start, length, radius, sample, *shape, thread_count()):
            raise InputError("a window's events must be in time order, inside its sensor, and of polarity 0 or 1")
        rest = rest[len(own) // 2 :]
    return Keys(keys if staged is None else upload(staged, device), first, last, (len(windows), *shape))


def upload(staged: Tensor, device: torch.device | None) -> Tensor:
    """Only CUDA keeps `staging` memory until it has been read."""
    return staged.to(device, non_blocking=device is not None and device.type == "cuda")


def staging(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Host memory for `upload`."""
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")


@on_threads
def _fill_some(
    task: int,
    thread: int,
    keys: np.ndarray,
    events: np.ndarray,
    outside: np.ndarray,
    slicing: tuple[int, int],
    lattice: tuple[int, int, int, int, int],
) -> None:
    (start, length), (radius, sample, planes, height, width) = slicing, lattice
    first, stop = task * TASK_EVENTS, min((task + 1) * TASK_EVENTS, len(events) // 2)
    while first < stop:
        # One slice at a time, in a loop without branches that the compiler vectorises.
        plane = (events[2 * first] - start) // length + 1
        began, end, later = start + (plane - 1) * length, first + 1, stop
        while end < later:
            middle = (end + later) // 2
            end, later = (middle + 1, later) if events[2 * middle] < began + length else (end, middle)
        corner, wrong = ((sample * planes + plane) * height + radius) * width + radius, not 0 < plane < planes - 1
        for event in range(uint64(first), uint64(end)):
            t, x, y, p = event_at(events, event)
            wrong |= (t < began) | (t >= began + length) | (p > 1)
            wrong |= (y >> 1 >= height - 2 * radius) | (x >> 1 >= width - 2 * radius)
            keys[event] = (corner + (y >> 1) * width + (x >> 1)) * EVENT_INPUTS + (y & 1) * 4 + (x & 1) * 2 + p
        if wrong:
            outside[0] = True
            return
        first = end


@compiled((types.int64[::1], WORDS, *[types.int64] * 8))
def _fill(
    keys: np.ndarray,
    events: np.ndarray,
    start: int,
    length: int,
    radius: int,
    sample: int,
    planes: int,
    height: int,
    width: int,
    threads: int,
) -> bool:
    """Plane 1 is `length` microseconds from `start`. Says whether all events lie inside."""
    outside, tasks = np.zeros(1, np.bool_), -(-len(events) // (2 * TASK_EVENTS))
    _fill_some(threads, tasks, (keys, events, outside, (start, length), (radius, sample, planes, height, width)))
    return not outside[0]
