"""From a YOLOX head's candidates to detections, on the host: the score threshold and soft suppression."""

import numpy as np
from numba import types

from acgr.compiled import compiled

MAX_LOG_SIZE = 8.0
DUPLICATE_IOU, OVERLAP_IOU = 0.85, 0.5
MAX_CANDIDATES = 1000
MAX_DETECTIONS = 300

_ROWS, _FLOATS, _INTS = types.float32[:, :], types.float32[:], types.int64[:]


@compiled((_FLOATS, types.int64))
def _best_first(scores: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(-scores, kind="mergesort")[:count]


@compiled((_ROWS, types.float64))
def _score(raw: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cells whose objectness times their best class's probability reaches the threshold."""
    cells, scores, labels = np.empty(len(raw), np.int64), np.empty(len(raw), np.float32), np.empty(len(raw), np.int64)
    # A logit is at least the logarithm of its probability, so most cells need no exponential.
    count, least = 0, np.log(threshold) if threshold > 0 else -np.inf
    for cell in range(len(raw)):
        if raw[cell, 4] >= least:
            objectness, label = 1 / (1 + np.exp(-raw[cell, 4])), raw[cell, 5:].argmax()
            cells[count], scores[count], labels[count] = cell, objectness / (1 + np.exp(-raw[cell, 5 + label])), label
            count += scores[count] >= threshold
    return cells[:count], scores[:count], labels[:count]


@compiled((_ROWS, _ROWS, _FLOATS, _INTS, types.int64, types.int64))
def _decode(
    raw: np.ndarray, centres: np.ndarray, strides: np.ndarray, cells: np.ndarray, width: int, height: int
) -> np.ndarray:
    """`Candidates.boxes` of some cells, cut to the sensor."""
    boxes = np.empty((len(cells), 4), np.float32)
    for row, cell in enumerate(cells):
        for axis, limit in enumerate((width, height)):
            middle = centres[cell, axis] + raw[cell, axis] * strides[cell]
            half = np.exp(min(raw[cell, 2 + axis], MAX_LOG_SIZE)) * strides[cell] / 2
            boxes[row, axis] = min(max(middle - half, 0), limit)
            boxes[row, 2 + axis] = min(max(middle + half, 0), limit)
    return boxes


@compiled((_ROWS, _FLOATS, _INTS))
def _suppress(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> None:
    """Lower the scores of boxes that come best first. Duplicates, empty boxes and those past the limit get -inf.

    A box that only overlaps a better one scores under 0.25, so the default threshold hides it, while a low one keeps
    it for objects in a crowd.
    """
    kept, areas, count = np.empty(MAX_DETECTIONS, np.int64), np.empty(MAX_DETECTIONS), 0
    for box in range(len(boxes)):
        left, top, right, bottom = boxes[box, 0], boxes[box, 1], boxes[box, 2], boxes[box, 3]
        area, overlap = (right - left) * (bottom - top), 0.0
        if count == MAX_DETECTIONS or area <= 0:
            scores[box] = -np.inf
            continue
        for place in range(count):
            other = kept[place]
            across = min(right, boxes[other, 2]) - max(left, boxes[other, 0])
            down = min(bottom, boxes[other, 3]) - max(top, boxes[other, 1])
            if across > 0 and down > 0 and labels[other] == labels[box]:
                overlap = max(overlap, across * down / (area + areas[place] - across * down))
        if overlap > DUPLICATE_IOU:
            scores[box] = -np.inf
            continue
        kept[count], areas[count], count = box, area, count + 1
        if overlap > OVERLAP_IOU:
            scores[box] *= (1 - overlap) ** 2


@compiled((types.float32[:, :, :], _ROWS, _ROWS, types.int64, types.int64, types.float64))
def detect(
    raw: np.ndarray, centres: np.ndarray, strides: np.ndarray, width: int, height: int, score_threshold: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The boxes, scores and labels of the first sample's `Candidates`."""
    cells, scores, labels = _score(raw[0], score_threshold)
    best = _best_first(scores, MAX_CANDIDATES)
    boxes = _decode(raw[0], centres, strides[:, 0], cells[best], width, height)
    scores, labels = scores[best], labels[best]
    _suppress(boxes, scores, labels)
    order = _best_first(scores, np.count_nonzero(scores >= score_threshold))
    return boxes[order], scores[order], labels[order]
