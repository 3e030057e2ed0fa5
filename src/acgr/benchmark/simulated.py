"""Random input with a chosen share of occupied voxels, for timing without a recording."""

import numpy as np

from acgr.errors import InputError, check_range
from acgr.graph import PATCH, Timing
from acgr.recordings import ArrayRecording
from acgr.recordings.events import MAX_WINDOW_EVENTS, check_sensor, join_events, pack_events

EVENTS_PER_VOXEL = 4
"""A quarter of the voxels at 640x480 is then 15M events a second."""
FRAME_PERIOD = 50_000


def random_recording(
    width: int, height: int, occupancy: float, timing: Timing, duration: int = 400_000
) -> ArrayRecording:
    """Frames of noise at 20 Hz, and events in voxels that are scattered anew in every slice."""
    check_sensor(width, height)
    check_range("the occupancy", occupancy, 0, 1)
    rng, length = np.random.default_rng(0), timing.slice_length
    columns, rows = -(-width // PATCH), -(-height // PATCH)
    occupied = round(occupancy * rows * columns)
    count = occupied * EVENTS_PER_VOXEL
    if count * duration / length > MAX_WINDOW_EVENTS:
        raise InputError(f"{width}x{height} at an occupancy of {occupancy:g} is over {MAX_WINDOW_EVENTS:,} events")
    slices = []
    for start in range(0, duration, length):
        voxels = rng.permutation(rng.choice(rows * columns, occupied, replace=False).repeat(EVENTS_PER_VOXEL))
        y, x = np.multiply(np.divmod(voxels, columns), PATCH) + rng.integers(PATCH, size=(2, count))
        t = np.sort(rng.integers(start, start + length, count))
        slices.append(pack_events(t, x.clip(max=width - 1), y.clip(max=height - 1), rng.integers(2, size=count)))
    frame_times = range(0, duration, FRAME_PERIOD)
    frames = list(rng.integers(256, size=(len(frame_times), height, width, 3), dtype=np.uint8))
    name = f"simulated, {occupancy * 100:g}% of voxels, {count / length:.3g}M events/s"
    return ArrayRecording(join_events(slices), width, height, frames, list(frame_times), name=name)
