"""Pictures to check labels by eye."""

from collections.abc import Iterator

import numpy as np

from acgr.labelling.labeller import Labelling
from acgr.recordings import EVENT_DTYPE, Recording
from acgr.rendering import draw_scene

# Slow enough to see a box slip.
PREVIEW_FPS = 10


def draw_preview(recording: Recording, labelling: Labelling) -> Iterator[np.ndarray]:
    """Every frame with its boxes. Each track has its number and a colour, so that a change of identity shows."""
    labels = labelling.labels
    no_events, size = np.empty(0, EVENT_DTYPE), (recording.width, recording.height)
    names = [f"{labels.classes[track.label]} {number}" for number, track in enumerate(labelling.tracks)]
    for index, t in enumerate(recording.frame_times.tolist()):
        found = labels.at(t)
        assert found is not None, "every frame is labelled"
        caption = f"frame {index}   {labels.origin}"
        yield draw_scene(recording.frame(index), no_events, size, found.boxes, found.tracks, names, caption=caption)
