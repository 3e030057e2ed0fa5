"""The figures that `acgr info` prints for a whole data set."""

import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from acgr.datasets.loading import find_tree
from acgr.datasets.tree import Entry
from acgr.errors import InputError, InputWarning
from acgr.files import PathLike
from acgr.recordings import EVENT_DTYPE, ArrayRecording, Recording
from acgr.recordings.summary import summarise

# Reading every event of DSEC would take many minutes, so rates come from a few windows of each sequence.
_SAMPLES, _SAMPLE_LENGTH = 8, 20_000


def describe(path: PathLike) -> dict[str, Any] | None:
    """Plain values, fit for JSON, or None when `path` is no data set. Boxes are counted as they are in the files."""
    tree = find_tree(Path(path))
    if tree is None:
        return None
    sequences, problems = [], []
    missing: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InputWarning)
        for entry in tree.entries:
            if entry.missing:
                missing += [] if entry.optional else entry.missing
                continue
            try:
                sequences.append(_sequence(entry, "all" if tree.held_out_is_test else entry.split))
            except (InputError, OSError) as error:
                problems.append(str(error))
    found = Counter(entry.split for entry in tree.entries)
    for split, expected in tree.expected.items():
        if found[split] < expected:
            missing.append(f"{expected - found[split]} of the {expected} {split} sequences")
    splits = sorted({each["split"] for each in sequences}, key=("train", "val", "test", "all").index)
    return {
        "dataset": tree.title,
        "protocols": [protocol.name for protocol in tree.protocols],
        "splits": {split: _total([each for each in sequences if each["split"] == split]) for split in splits},
        "sequences": sequences,
        "missing": missing,
        "stray": tree.strays,
        "problems": problems + [str(warning.message) for warning in caught],
    }


def _sequence(entry: Entry, split: str) -> dict[str, Any]:
    recording = entry.open()
    times = recording.frame_times
    eventless = ArrayRecording(np.empty(0, EVENT_DTYPE), recording.width, recording.height, times, times)
    eventless.labels, eventless.depth = recording.labels, recording.depth
    summary = summarise(eventless)
    labels = summary["labels"] or {}
    first, last = recording.span or (0, 0)
    return {
        "name": entry.name,
        "split": split,
        "condition": recording.condition,
        "seconds": (last - first) / 1e6,
        "sampled_event_rate": _sampled_rate(recording),
        **{key: summary[key] for key in ("width", "height", "frames", "frame_rate", "frame_gaps", "depth_maps")},
        "labelled_instants": labels.get("instants", 0),
        "boxes": labels.get("boxes", 0),
        "clipped_boxes": labels.get("clipped_boxes", 0),
        "classes": labels.get("classes", {}),
    }


def _sampled_rate(recording: Recording) -> float:
    first, last = recording.event_span or (0, 0)
    stretch = (last - first) // _SAMPLES
    length = min(stretch, _SAMPLE_LENGTH)
    starts = [first + stretch * index + (stretch - length) // 2 for index in range(_SAMPLES)]
    count = sum(len(recording.events(start, start + length)) for start in starts)
    return 1e6 * count / (_SAMPLES * length) if length else 0.0


def _total(sequences: list[dict[str, Any]]) -> dict[str, Any]:
    classes: Counter[str] = Counter()
    for sequence in sequences:
        classes.update(sequence["classes"])
    counts = ("seconds", "frames", "frame_gaps", "depth_maps", "labelled_instants", "boxes", "clipped_boxes")
    totals = {key: sum(each[key] for each in sequences) for key in counts}
    events = sum(each["sampled_event_rate"] * each["seconds"] for each in sequences)
    return {
        "sequences": len(sequences),
        **totals,
        "sampled_event_rate": events / totals["seconds"] if events else 0.0,
        "classes": dict(classes),
    }
