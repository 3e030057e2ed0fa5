"""A DSEC sequence as DAGr's protocol sees it: the top 430 rows at half scale, with two classes."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from acgr.compiled import compiled
from acgr.datasets.tree import clip_boxes
from acgr.files import atomic_write
from acgr.recordings import Labels, Recording
from acgr.recordings.events import between, join_events

WIDTH, HEIGHT = 320, 215
CLASSES = ("car", "pedestrian")
MERGED = {"bus": "car", "truck": "car"}
MIN_SIDE, MIN_DIAGONAL = 10, 15
STEP = 200_000
CACHE_VERSION = 1


class HalfScale(Recording):
    """Each 2x2 block sums its events' signs and passes on the one that brings the sum to 4 or -4, which empties it.

    The sums are never reset, so any window depends on the whole sequence before it. The first read therefore makes one
    pass and keeps the sums of every `STEP` in a cache file, which all processes share.
    """

    def __init__(self, full: Recording, event_file: Path) -> None:
        self.name, self.width, self.height, self.frame_times = full.name, WIDTH, HEIGHT, full.frame_times
        self.labels = two_classes(full.labels) if full.labels else None
        self._full = full
        status = event_file.stat()
        key = repr((CACHE_VERSION, STEP, event_file.resolve(), status.st_size, status.st_mtime_ns))
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self._sums_file = cache / "acgr" / "dagr" / hashlib.sha256(key.encode()).hexdigest()[:32]

    @property
    def event_span(self) -> tuple[int, int] | None:
        """That of the events before downsampling."""
        return self._full.event_span

    def frame(self, index: int) -> np.ndarray:
        return cv2.resize(self._full.frame(index)[: 2 * HEIGHT], (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)

    def events(self, start: int | None = None, stop: int | None = None) -> np.ndarray:
        return join_events([between(_events_of_step(self, step), start, stop) for step in self._steps(start, stop)])

    def _steps(self, start: int | None = None, stop: int | None = None) -> range:
        if self.event_span is None:
            return range(0)
        first, last = self.event_span
        first, last = first if start is None else max(first, start), last if stop is None else min(last, stop - 1)
        return range(first // STEP, last // STEP + 1)

    def _downsample(self, step: int, sums: np.ndarray) -> np.ndarray:
        events = self._full.events(step * STEP, (step + 1) * STEP)
        events = events[_passed_on(events["x"], events["y"], events["p"], sums)]
        events["x"] //= 2
        events["y"] //= 2
        return events

    def _sums_before(self, step: int) -> np.ndarray:
        if not self._sums_file.exists():
            sums = np.zeros((HEIGHT, WIDTH), np.int8)
            with atomic_write(self._sums_file) as scratch, scratch.open("wb") as file:
                for each in self._steps():
                    file.write(sums.tobytes())
                    self._downsample(each, sums)
        offset = (step - self._steps().start) * HEIGHT * WIDTH
        return np.fromfile(self._sums_file, np.int8, HEIGHT * WIDTH, offset=offset).reshape(HEIGHT, WIDTH)


# One cache for all sequences, so memory does not grow with their number.
@lru_cache(maxsize=3)
def _events_of_step(recording: HalfScale, step: int) -> np.ndarray:
    return recording._downsample(step, recording._sums_before(step))


@compiled()
def _passed_on(x: np.ndarray, y: np.ndarray, p: np.ndarray, sums: np.ndarray) -> np.ndarray:
    passed = np.empty(len(x), np.int64)
    count = 0
    for index in range(len(x)):
        row, column = y[index] >> 1, x[index] >> 1
        if row < HEIGHT and column < WIDTH:
            total = sums[row, column] + (1 if p[index] else -1)
            full = abs(total) == 4
            sums[row, column] = 0 if full else total
            passed[count] = index
            count += full
    return passed[:count]


def two_classes(labels: Labels) -> Labels:
    merged = labels.with_classes(CLASSES, MERGED)
    merged.rows["box"] /= 2
    return clip_boxes(merged, WIDTH - 1, HEIGHT - 1, MIN_SIDE, MIN_DIAGONAL)
