"""The one event layout, and the checks that every event passes on its way in."""

from bisect import bisect_left

import numpy as np

from acgr.errors import InputError

EVENT_DTYPE = np.dtype([("t", np.int64), ("x", np.uint16), ("y", np.uint16), ("p", np.uint8)], align=True)
MAX_SENSOR_SIDE = 4096
# A 1280x720 sensor at 100M events/s puts 17.5M events into the longest default window (175 ms).
MAX_WINDOW_EVENTS = 64_000_000


def check_sensor(width: int, height: int, source: str = "sensor") -> None:
    if not all(isinstance(side, int | np.integer) and 1 <= side <= MAX_SENSOR_SIDE for side in (width, height)):
        raise InputError(f"{source}: a size of {width}x{height} is not 1 to {MAX_SENSOR_SIDE} whole pixels a side")


def pack_events(t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Join columns that are known to be valid."""
    events = np.empty(len(t), EVENT_DTYPE)
    events["t"], events["x"], events["y"], events["p"] = t, x, y, p
    return events


def check_inside(x: np.ndarray, y: np.ndarray, width: int, height: int, source: str) -> None:
    if len(x) and (x.max() >= width or y.max() >= height or x.min() < 0 or y.min() < 0):
        first = np.flatnonzero((x < 0) | (x >= width) | (y < 0) | (y >= height))[0]
        raise InputError(f"{source}: an event at x={x[first]}, y={y[first]} is outside the {width}x{height} sensor")


def as_events(events: np.ndarray, width: int, height: int, source: str = "events") -> np.ndarray:
    """Check a structured array with fields t, x, y, p in any order and integer type; return it in `EVENT_DTYPE`."""
    events = np.atleast_1d(events)
    if events.size == 0:
        return np.empty(0, EVENT_DTYPE)
    names = events.dtype.names or ()
    if events.ndim != 1 or not set(names) >= set("txyp"):
        found = f"fields {', '.join(names)}" if names else f"a plain array of shape {events.shape}"
        raise InputError(f"{source}: expected a flat structured array with fields t, x, y and p, got {found}")
    for name in "txyp":
        if events.dtype[name].kind not in "iub":
            hint = " (microseconds)" if name == "t" else ""
            raise InputError(f"{source}: field {name} must hold integers{hint}, not {events.dtype[name]}")
    check_inside(events["x"], events["y"], width, height, source)
    polarity = events["p"]
    if polarity.min() < -1 or polarity.max() > 1:
        raise InputError(f"{source}: polarity must be 0/1 or -1/1, got {polarity.min()} to {polarity.max()}")
    return pack_events(events["t"], events["x"], events["y"], polarity > 0)


def in_time_order(events: np.ndarray) -> np.ndarray:
    times = events["t"]
    return events if (times[1:] >= times[:-1]).all() else events[np.argsort(times, kind="stable")]


def between(events: np.ndarray, start: int | None, stop: int | None) -> np.ndarray:
    """The part of time-ordered events in [start, stop), as a view."""
    # np.searchsorted would first copy the strided column, in time that grows with the whole array.
    times = events["t"]
    first = 0 if start is None else bisect_left(times, start)
    return events[first : len(events) if stop is None else bisect_left(times, stop, first)]
