"""Boxes over time."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from acgr.errors import InputError
from acgr.recordings.tables import whole_numbers

BOX_DTYPE = np.dtype([("t", np.int64), ("box", np.float32, 4), ("label", np.int64), ("track", np.int64)])
NO_TRACK = -1
_NAME = re.compile(r"[^\x00-\x1f\x7f-\x9f]+")
# Objects do not move in straight lines for longer than this, so labels further apart are not interpolated.
MAX_INTERPOLATION_GAP = 250_000


class Boxes(NamedTuple):
    """The objects at one instant."""

    boxes: np.ndarray
    """float32 (n, 4): x1, y1, x2, y2 in sensor pixels."""
    labels: np.ndarray
    tracks: np.ndarray


@dataclass(frozen=True)
class Labels:
    classes: tuple[str, ...]
    times: np.ndarray
    """Every labelled instant, increasing. An instant without rows is known to be empty."""
    rows: np.ndarray
    """`BOX_DTYPE`, in time order. `label` indexes `classes`; `track` is `NO_TRACK` where identity is unknown."""
    origin: str = ""
    """Where the labels come from, such as `model-labelled by facebook/detr-resnet-50`."""

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.append(np.searchsorted(self.rows["t"], self.times), len(self.rows))

    def _instant(self, index: int) -> Boxes:
        rows = self.rows[self._starts[index] : self._starts[index + 1]]
        return Boxes(rows["box"].copy(), rows["label"].copy(), rows["track"].copy())

    def with_classes(self, classes: tuple[str, ...], merged: Mapping[str, str] | None = None) -> "Labels":
        """Number the boxes by `classes`, after renaming those in `merged`, and delete the others."""
        names = [(merged or {}).get(name, name) for name in self.classes]
        rows = self.rows.copy()
        rows["label"] = np.array([classes.index(name) if name in classes else -1 for name in names], int)[rows["label"]]
        return replace(self, classes=classes, rows=rows[rows["label"] >= 0])

    def at(self, t: int) -> Boxes | None:
        """The boxes at `t`, or None where the labels do not say.

        Between two labelled instants each track moves linearly, and one that starts or ends there is as at the
        nearer instant. Boxes without tracks cannot be interpolated.
        """
        index = int(np.searchsorted(self.times, t))
        if index < len(self.times) and self.times[index] == t:
            return self._instant(index)
        if index in (0, len(self.times)):
            return None
        gap = int(self.times[index] - self.times[index - 1])
        near, far = self._instant(index - 1), self._instant(index)
        if gap > MAX_INTERPOLATION_GAP or NO_TRACK in near.tracks or NO_TRACK in far.tracks:
            return None
        weight = int(t - self.times[index - 1]) / gap
        if weight > 0.5:
            near, far, weight = far, near, 1 - weight
        _, here, there = np.intersect1d(near.tracks, far.tracks, return_indices=True)
        near.boxes[here] += weight * (far.boxes[there] - near.boxes[here])
        return near


def corners(left: np.ndarray, top: np.ndarray, width: np.ndarray, height: np.ndarray) -> np.ndarray:
    boxes = np.stack([left, top, width, height], 1).astype(np.float64)
    with np.errstate(all="ignore"):
        boxes[:, 2:] += boxes[:, :2]
    return boxes


def make_labels(
    source: object,
    classes: Sequence[str],
    times: ArrayLike,
    t: ArrayLike,
    boxes: ArrayLike,
    label: ArrayLike,
    track: ArrayLike,
    *,
    origin: str = "",
) -> Labels:
    """Check and sort the columns of a label file. `times` are the labelled instants, the rest one entry per box."""
    named = not isinstance(classes, str) and all(isinstance(name, str) and _NAME.fullmatch(name) for name in classes)
    if not named or len(set(classes)) < len(classes):
        raise InputError(f"{source}: the classes must be distinct, printable names, got {classes!r:.200}")
    rows = np.empty(np.size(t), BOX_DTYPE)
    for field, column, what in (("t", t, "a time (us)"), ("label", label, "a class"), ("track", track, "a track")):
        rows[field] = whole_numbers(np.asarray(column), source, what)
    boxes = np.asarray(boxes, np.float64).reshape(len(rows), 4)
    wrong = ~(np.abs(boxes) < 1e9).all(1) | (boxes[:, 2:] < boxes[:, :2]).any(1)
    if wrong.any():
        box, when = boxes[wrong][0].tolist(), rows["t"][wrong][0]
        raise InputError(f"{source}: the box {box} at {when} us is not finite or has a negative size")
    unnamed = (rows["label"] < 0) | (rows["label"] >= len(classes))
    if unnamed.any():
        raise InputError(f"{source}: class number {rows['label'][unnamed][0]} has no name; give --label-classes")
    rows["box"] = boxes
    rows = rows[np.argsort(rows["t"], kind="stable")]
    # A number that several boxes share at one instant identifies none of them.
    pairs, counts = np.unique(np.stack([rows["t"], rows["track"]], 1), axis=0, return_counts=True)
    rows["track"][(rows["track"] < 0) | np.isin(rows["track"], pairs[counts > 1, 1])] = NO_TRACK
    instants = np.union1d(whole_numbers(np.asarray(times), source, "a time (us)"), rows["t"])
    return Labels(tuple(classes), instants, rows, origin)


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union of every pair: (n, 4) and (m, 4) give (n, m)."""
    overlap = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = overlap.clip(min=0).prod(-1)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(-1) for boxes in (first, second)]
    return shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-9)
