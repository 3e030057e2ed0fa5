"""The input of one query, as host arrays."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from acgr.errors import InputError
from acgr.graph.timing import Timing, as_time
from acgr.recordings import Recording
from acgr.recordings.events import MAX_WINDOW_EVENTS


class Crop(NamedTuple):
    """Where a window lies on a larger sensor, so that its nodes keep the coordinates that they have there."""

    left: int
    top: int
    sensor_width: int
    sensor_height: int


@dataclass(frozen=True)
class Window:
    """Time-ordered events from one window before `anchor` up to the query, and the frame, if there is one."""

    width: int
    height: int
    anchor: int
    events: np.ndarray
    frame: np.ndarray | None = None
    frame_age: int = 0
    """Microseconds from the frame to the anchor."""
    crop: Crop | None = None


def read_window(recording: Recording, t: int, timing: Timing, frame_delay: int = 0, frame: int | None = None) -> Window:
    """The window for a query at `t`, from frames at or before `t - frame_delay` and up to index `frame` (-1: none)."""
    t, frame_delay = as_time(t), as_time(frame_delay, "frame_delay")
    if frame_delay < 0:
        raise InputError(f"frame_delay must not be negative, got {frame_delay}")
    newest = recording.frame_before(t - frame_delay)
    if frame is not None:
        if not -1 <= frame < len(recording.frame_times):
            raise InputError(f"{recording.name}: has no frame {frame}")
        newest = min(newest, frame)
    frame_time = int(recording.frame_times[newest]) if newest >= 0 else None
    anchor = timing.anchor(t, frame_time)
    events = recording.events(anchor - timing.window, t)
    if len(events) > MAX_WINDOW_EVENTS:
        raise InputError(f"{recording.name}: the window before t={t} has over {MAX_WINDOW_EVENTS:,} events")
    if frame_time is None or not timing.keeps_frame(anchor, frame_time):
        return Window(recording.width, recording.height, anchor, events)
    return Window(recording.width, recording.height, anchor, events, recording.frame(newest), anchor - frame_time)
