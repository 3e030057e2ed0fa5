"""What training and scoring need from labelled data, whatever its source."""

from dataclasses import dataclass

from acgr.datasets.protocols import LABELLED, Protocol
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
    """Empty for depth. Otherwise every clip's labels have exactly these classes."""
    clips: tuple[Clip, ...]
    protocol: Protocol = LABELLED
    data: str = ""
    split: str = ""

    @property
    def task(self) -> str:
        return "detection" if self.classes else "depth"

    @property
    def origin(self) -> str:
        """Where the truth comes from."""
        found = {clip.recording.labels.origin or "not stated" for clip in self.clips if clip.recording.labels}
        boxes = "; ".join(sorted(found))
        if self.classes:
            return boxes
        # Depth maps carry no origin of their own, but boxes beside them show whether the data is simulated.
        return "depth maps stored with the data" + (f" (its boxes: {boxes})" if boxes else "")
