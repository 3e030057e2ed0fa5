"""Decoders for a block of Prophesee's words. Each takes the state that the block before it left, or None."""

from typing import Any, NamedTuple

import evt3
import numpy as np

_TIME_HIGH, _TRIGGER = 0x8, 0xA
_ROW, _COLUMN, _VECTOR_BASE, _VECTOR_12, _VECTOR_8, _TIME_LOW = 0x0, 0x2, 0x3, 0x4, 0x5, 0x6
_EVT3_PERIOD = 1 << 24
_NO_TRIGGERS = np.empty(0, np.int64)


class Decoded(NamedTuple):
    t: np.ndarray
    x: np.ndarray
    y: np.ndarray
    p: np.ndarray
    triggers: np.ndarray
    """The times of rising edges."""
    state: Any


def _unwrap(counter: np.ndarray, period: int, previous: int | None) -> np.ndarray:
    """Carry on from `previous` with a counter that wraps. A fall from mid-range is a reset, and stays one."""
    values = counter.astype(np.int64)
    if not len(values):
        return values
    previous = int(values[0]) if previous is None else previous
    before, near = previous % period, period - period // 64
    if max(int(values.max()), before) - min(int(values.min()), before) > near:
        steps = np.diff(values, prepend=before)
        values += period * np.cumsum((steps < -near).astype(np.int64) - (steps > near))
    values += previous - before
    return values


def decode_dat(words: np.ndarray, previous: int | None) -> Decoded:
    halves = words.view("<u4")
    t, address = _unwrap(halves[::2], 1 << 32, previous), np.ascontiguousarray(halves[1::2])
    state = int(t[-1]) if len(t) else previous
    return Decoded(t, address & 0x3FFF, address >> 14 & 0x3FFF, address >> 28 & 1, _NO_TRIGGERS, state)


def decode_evt2(words: np.ndarray, high: int | None) -> Decoded:
    kinds = words >> 28
    marks = np.flatnonzero(kinds == _TIME_HIGH)
    highs = _unwrap(words[marks] & 0xFFFFFFF, 1 << 28, high)
    if high is None:
        # Words before the first time word have no time.
        kinds[: marks[0] if len(marks) else None] = _TIME_HIGH
    bases = np.append(high or 0, highs) << 6

    def timed(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        at = np.flatnonzero(chosen)
        picked = words[at]
        times = np.repeat(bases, np.diff(np.searchsorted(at, marks), prepend=0, append=len(at)))
        times += picked >> 22 & 63
        return times, picked

    t, events = timed(kinds < 2)
    edge_times, edges = timed(kinds == _TRIGGER)
    state = int(highs[-1]) if len(highs) else high
    return Decoded(t, events >> 11 & 0x7FF, events & 0x7FF, events >> 28, edge_times[edges & 1 == 1], state)


def _last(kinds: np.ndarray, kind: int) -> int:
    return kinds.tobytes().rfind(bytes([kind]))


def _evt3_preamble(words: np.ndarray, kinds: np.ndarray) -> bytes:
    """A few words that put a fresh decoder into the state that `words` leave, and give no events."""
    positions = {kind: _last(kinds, kind) for kind in (_TIME_HIGH, _TIME_LOW, _ROW, _VECTOR_BASE)}
    if positions[_TIME_HIGH] < 0:
        return b""
    # The decoder skips everything before its first time word.
    kept = [positions[_TIME_HIGH], *sorted(at for at in positions.values() if at >= 0)]
    preamble = words[kept]
    if (base := positions[_VECTOR_BASE]) >= 0:
        moved = 12 * np.count_nonzero(kinds[base:] == _VECTOR_12) + 8 * np.count_nonzero(kinds[base:] == _VECTOR_8)
        word = int(words[base])
        preamble[kept.index(base)] = word & 0xF800 | min((word & 0x7FF) + int(moved), 0x7FF)
    return preamble.tobytes()


def decode_evt3(words: np.ndarray, state: tuple[bytes, int | None] | None) -> Decoded:
    preamble, high = state or (b"", None)
    words = np.concatenate([np.frombuffer(preamble, words.dtype), words])
    kinds = (words >> 12).astype(np.uint8)
    highs = _unwrap(words[kinds == _TIME_HIGH] & 0xFFF, 1 << 12, high)
    # The library counts the wraps within this block; those before it are added here.
    base = ((high or 0) >> 12) * _EVT3_PERIOD
    events = evt3.Decoder().feed(words.tobytes())
    triggers = _NO_TRIGGERS
    if _last(kinds, _TRIGGER) >= 0:
        # The incremental decoder drops triggers, so rising edges are given to it as the only events.
        rising = (kinds == _TRIGGER) & (words & 1 == 1)
        clock = np.where(rising, _COLUMN << 12, words)[rising | (kinds == _TIME_HIGH) | (kinds == _TIME_LOW)]
        triggers = evt3.Decoder().feed(clock.astype(words.dtype).tobytes()).t.view(np.int64) + base
    state = _evt3_preamble(words, kinds), int(highs[-1]) if len(highs) else high
    return Decoded(events.t.view(np.int64) + base, events.x, events.y, events.p, triggers, state)
