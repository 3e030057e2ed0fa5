"""What training and scoring need from labelled data, whatever its source."""

from dataclasses import dataclass

from acgr.recordings import Recording


@dataclass(frozen=True)
class Clip:
    """A labelled recording, or the part of one in [start, stop).

    The truth is `recording.labels` or `recording.depth`. Nothing outside the range is a target, and training reads
    no input from outside it either.
    """

    recording: Recording
    start: int
    stop: int


@dataclass(frozen=True)
class Dataset:
    name: str
    """The data, split and protocol, as printed beside a score."""
    classes: tuple[str, ...]
    """Empty for depth."""
    clips: tuple[Clip, ...]
