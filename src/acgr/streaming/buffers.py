"""The input that a stream holds: what is waiting its turn, and what a late arrival may need again."""

from bisect import bisect_left, bisect_right

import numpy as np
from numba import types

from acgr.compiled import compiled
from acgr.errors import StreamError
from acgr.graph.keys import WORDS, pixel_of, words
from acgr.recordings.events import EVENT_DTYPE, MAX_WINDOW_EVENTS, as_events, in_time_order

MAX_EVENTS = MAX_WINDOW_EVENTS
MAX_FRAME_BYTES = 1 << 30
_ADVICE = "call predict() at a later time to move the stream on, then add this again"


def in_order(events: np.ndarray, width: int, height: int) -> np.ndarray:
    """A caller's events, checked, in time order and in `EVENT_DTYPE`. One pass accepts those that are so already."""
    laid_out = type(events) is np.ndarray and events.ndim == 1 and events.dtype == EVENT_DTYPE
    if laid_out and events.flags.contiguous and _in_order(events.view(np.int64), width, height):
        return events
    return in_time_order(as_events(events, width, height))


@compiled((WORDS, types.int64, types.int64))
def _in_order(events: np.ndarray, width: int, height: int) -> bool:
    wrong = False
    for event in range(len(events) // 2):
        x, y, p = pixel_of(events[2 * event + 1])
        wrong |= (x >= width) | (y >= height) | (p > 1)
    for event in range(1, len(events) // 2):
        wrong |= events[2 * event] < events[2 * event - 2]
    return not wrong


class EventBuffer:
    """Events in time order. Adding and dropping cost what they move, not what is held."""

    def __init__(self) -> None:
        self._start = self._stop = 0
        self._allocate(0)

    def __len__(self) -> int:
        return self._stop - self._start

    def between(self, start: int | None, stop: int | None) -> np.ndarray:
        first = self._start if start is None else self._place(start)
        return self._store[first : self._stop if stop is None else self._place(stop)]

    def add(self, events: np.ndarray) -> None:
        """Merge a time-ordered chunk that is not empty."""
        if len(self) + len(events) > MAX_EVENTS:
            raise StreamError(f"a stream holds at most {MAX_EVENTS:,} events; {_ADVICE}")
        if self._stop + len(events) > len(self._store):
            held = self._words[2 * self._start : 2 * self._stop]
            self._allocate(max(2 * (len(self) + len(events)), 1024))
            self._start, self._stop, self._words[: len(held)] = 0, len(self), held
        new, stop = words(events), self._stop + len(events)
        overtaken = self._place(new.item(0) + 1)
        self._words[2 * self._stop : 2 * stop] = new
        if overtaken < self._stop:
            self._words[2 * overtaken : 2 * stop] = words(in_time_order(self._store[overtaken:stop]))
        self._stop = stop

    def drop_before(self, t: int) -> None:
        self._start = self._place(t)

    def _allocate(self, count: int) -> None:
        self._store = np.empty(count, EVENT_DTYPE)
        # NumPy copies padded records field by field, many times slower than their words.
        self._words = words(self._store)
        self._times = self._words.data[::2]

    def _place(self, t: int) -> int:
        return bisect_left(self._times, t, self._start, self._stop)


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
