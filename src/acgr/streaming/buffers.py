"""The input that a stream holds: what is waiting its turn, and what a late arrival may need again."""

from bisect import bisect_left, bisect_right

import numpy as np
from numba import types

from acgr.compiled import compiled
from acgr.errors import StreamError
from acgr.graph.voxels import COLUMNS, columns
from acgr.recordings.events import EVENT_DTYPE, MAX_WINDOW_EVENTS, as_events, between, in_time_order

MAX_EVENTS = MAX_WINDOW_EVENTS
MAX_FRAME_BYTES = 1 << 30
_ADVICE = "call predict() at a later time to move the stream on, then add this again"


def in_order(events: np.ndarray, width: int, height: int) -> np.ndarray:
    """A caller's events, checked, in time order and in `EVENT_DTYPE`. One pass accepts those that are so already."""
    laid_out = type(events) is np.ndarray and events.ndim == 1 and events.dtype == EVENT_DTYPE
    if laid_out and events.flags.contiguous and _in_order(*columns(events), width, height):
        return events
    return in_time_order(as_events(events, width, height))


@compiled((*COLUMNS, types.int64, types.int64))
def _in_order(t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray, width: int, height: int) -> bool:
    for event in range(len(t)):
        if x[event] >= width or y[event] >= height or p[event] > 1 or t[event] < t[max(event - 1, 0)]:
            return False
    return True


class EventBuffer:
    """Events in time order. Adding and dropping cost what they move, not what is held."""

    def __init__(self) -> None:
        self._store = np.empty(0, EVENT_DTYPE)
        self._start = self._stop = 0

    def __len__(self) -> int:
        return self._stop - self._start

    def between(self, start: int | None, stop: int | None) -> np.ndarray:
        return between(self._store[self._start : self._stop], start, stop)

    def add(self, events: np.ndarray) -> None:
        """Merge a time-ordered chunk that is not empty."""
        if len(self) + len(events) > MAX_EVENTS:
            raise StreamError(f"a stream holds at most {MAX_EVENTS:,} events; {_ADVICE}")
        if self._stop + len(events) > len(self._store):
            held = self._store[self._start : self._stop]
            self._store = np.empty(max(2 * (len(held) + len(events)), 1024), EVENT_DTYPE)
            self._start, self._stop = 0, len(held)
            _copy(self._store[: len(held)], held)
        overtaken = len(self.between(int(events["t"][0]) + 1, None))
        _copy(self._store[self._stop : self._stop + len(events)], events)
        tail = self._store[self._stop - overtaken : self._stop + len(events)]
        if overtaken:
            _copy(tail, in_time_order(tail))
        self._stop += len(events)

    def drop_before(self, t: int) -> None:
        self._start += len(self.between(None, t))


def _copy(target: np.ndarray, source: np.ndarray) -> None:
    # NumPy copies padded records field by field, many times slower than their bytes.
    target.view(np.uint8)[:] = source.view(np.uint8)


class FrameBuffer:
    """Frames in time order."""

    def __init__(self) -> None:
        self._times: list[int] = []
        self._images: list[np.ndarray] = []

    def __len__(self) -> int:
        return len(self._times)

    def add(self, image: np.ndarray, t: int) -> None:
        place = bisect_left(self._times, t)
        if self._times[place : place + 1] == [t]:
            raise StreamError(f"the stream already has a frame at t={t}")
        if (len(self) + 1) * image.nbytes > MAX_FRAME_BYTES:
            raise StreamError(f"a stream holds at most {MAX_FRAME_BYTES >> 20} MiB of frames; {_ADVICE}")
        self._times.insert(place, t)
        # Camera libraries reuse their buffers.
        self._images.insert(place, image.copy())

    def newest_time(self, t: int) -> int | None:
        place = bisect_right(self._times, t)
        return self._times[place - 1] if place else None

    def image(self, t: int) -> np.ndarray:
        return self._images[bisect_left(self._times, t)]

    def drop_before(self, t: int) -> None:
        """Drop the frames that no query at or after `t` can use."""
        unused = max(bisect_right(self._times, t) - 1, 0)
        del self._times[:unused], self._images[:unused]
