"""The pooled layers for a stream on a CPU. They pass host arrays on, as a PyTorch call costs as much as many cells."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from acgr.compiled import compiled
from acgr.models.front_ends.fused_cpu import store_coordinates
from acgr.models.front_ends.pooling import NO_NODE, POOLING, Pool
from acgr.ops.lanes import LANES, as_array, load_part, maximum, spread, store
from acgr.threads import on_threads, thread_count


def tracked_planes(layers: Iterable[Any], pool: Pool, sensor: tuple[int, int]) -> list[np.ndarray]:
    """Each `PooledLayer`'s (h, w, C) output, which holds until the next call."""
    features, times = as_array(pool.planes[POOLING])[0], pool.times.numpy()[0]
    planes: list[np.ndarray] = []
    for first, second, stride in layers:
        features, times = _nodes(features, times, POOLING if planes else 1, stride, *sensor, thread_count())
        for conv in (first, second):
            features = conv.of_plane(features)
            if not pool.full:
                features = np.where(times == NO_NODE, 0, features)
        planes.append(features)
    return planes


@compiled()
def _nodes(
    features: np.ndarray, times: np.ndarray, side: int, stride: int, width: int, height: int, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Pool cells of `side` by `side`, which are `stride` pixels wide, and follow each node's features by (t, y, x)."""
    rows, columns = -(-len(times) // side), -(-times.shape[1] // side)
    out = np.empty((rows, columns, features.shape[2] + 3), features.dtype)
    newest = np.empty((rows, columns, 1), np.float32)
    _node_row(threads, rows, (out, newest, features, times, side, (stride / height, stride / width)))
    return out, newest


@on_threads
def _node_row(
    row: int,
    thread: int,
    out: np.ndarray,
    pooled_times: np.ndarray,
    features: np.ndarray,
    times: np.ndarray,
    side: int,
    cell: tuple[float, float],
) -> None:
    rows, columns, channels = features.shape
    for column in range(out.shape[1]):
        at, newest = (row * out.shape[1] + column) * out.shape[2], np.float32(NO_NODE)
        for first in range(0, channels, LANES):
            most = spread(0)
            for y in range(row * side, min(row * side + side, rows)):
                for x in range(column * side, min(column * side + side, columns)):
                    most = maximum(load_part(features, (y * columns + x) * channels + first, channels - first), most)
                    newest = max(newest, times[y, x, 0])
            store(out, at + first, most, channels - first)
        pooled_times[row, column, 0] = newest
        t, down, across = (newest, row * cell[0], column * cell[1]) if newest > NO_NODE else (np.float32(0), 0.0, 0.0)
        store_coordinates(out, at + channels, t, down, across)
