"""Latency statistics in constant memory, so that an endless stream can report them."""

import math

import numpy as np

SHORTEST = 1e-6
BIN_RATIO = 1.005
BINS = 4000


class Latencies:
    """Seconds, kept as a histogram whose bins are 0.5% wide."""

    def __init__(self) -> None:
        self.count, self.total = 0, 0.0
        self._bins = np.zeros(BINS, np.int64)

    def add(self, seconds: float) -> None:
        self.count += 1
        self.total += seconds
        self._bins[min(round(math.log(max(seconds / SHORTEST, 1), BIN_RATIO)), BINS - 1)] += 1

    @property
    def mean(self) -> float:
        return self.total / self.count

    def percentile(self, percent: float) -> float:
        return SHORTEST * BIN_RATIO ** int(np.searchsorted(self._bins.cumsum(), max(self.count * percent / 100, 1)))
