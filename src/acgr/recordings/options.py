"""What a user can say about a recording that its file does not."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from acgr.errors import InputError
from acgr.recordings.clock import MICROSECONDS
from acgr.recordings.events import check_sensor

TRIGGERS = "triggers"
_HINTS = {
    "size": "the sensor size (--size WIDTHxHEIGHT)",
    "columns": "the column order (--columns, such as t,x,y,p)",
    "time_unit": "the time unit (--time-unit s, ms, us or ns)",
}


@dataclass(frozen=True)
class OpenOptions:
    """The keywords of `acgr.open`, which are also the flags of every command that takes a recording.

    Args:
        size: The sensor's WIDTHxHEIGHT, where the file does not state it.
        time_unit: The unit of the event times in a text or .npy file: s, ms, us or ns.
        columns: The column order of a text or .npy file, such as t,x,y,p. Other names mark unused columns.
        camera: The camera to read from a file with several: an event topic, an AEDAT 4 source, left or right.
        frames: A video or image folder to pair with the events.
        timestamps: A text file with one time per frame, or `triggers` for the sensor's rising trigger edges.
        timestamps_unit: The unit of that file: s, ms, us or ns.
        offset: Microseconds to add to the frame times to reach the events' clock.
        homography: A text file with the 3x3 matrix that takes a frame pixel to its sensor pixel.
        scale_frames: The frames show the sensor's view at another size.
        labels: A label file: acgr's JSON, COCO, MOT, or a DSEC or Prophesee .npy.
        label_classes: Names for the file's class numbers, in order; where it has names, those to keep.
        label_first_frame: The number that a MOT or COCO file gives to the first frame.
    """

    size: str | tuple[int, int] | None = None
    time_unit: str | None = None
    columns: str | None = None
    camera: str | None = None
    frames: str | None = None
    timestamps: str | None = None
    timestamps_unit: str | None = None
    offset: int = 0
    homography: str | None = None
    scale_frames: bool = False
    labels: str | None = None
    label_classes: Sequence[str] | None = None
    label_first_frame: int | None = None

    def __post_init__(self) -> None:
        for flag, unit in (("--time-unit", self.time_unit), ("--timestamps-unit", self.timestamps_unit)):
            if unit is not None and unit not in MICROSECONDS:
                raise InputError(f"{flag}: {unit!r} is not one of {', '.join(MICROSECONDS)}")
        if self.homography and self.scale_frames:
            raise InputError("give --homography or --scale-frames, not both")
        if not isinstance(self.offset, int) or abs(self.offset) >= 2**61:
            raise InputError(f"--offset: expected whole microseconds, got {self.offset!r}")

    def sensor(self, source: object, stated: tuple[int, int] | None = None) -> tuple[int, int]:
        """The size that the file states or the user gave. The two must agree."""
        given = None if self.size is None else _parse_size(self.size)
        if given and stated and given != stated:
            raise InputError(f"{source}: the file states a {stated[0]}x{stated[1]} sensor; leave out --size")
        size = stated or given
        require(source, size=size)
        assert size is not None
        check_sensor(*size, str(source))
        return size


def _parse_size(size: str | tuple[int, int]) -> tuple[int, int]:
    text = size if isinstance(size, str) else "x".join(map(str, size))
    match = re.fullmatch(r"([0-9]{1,9})[xX]([0-9]{1,9})", text)
    if not match:
        raise InputError(f"--size: expected WIDTHxHEIGHT, such as 346x260, got {size!r}")
    return int(match[1]), int(match[2])


def require(source: object, **known: object) -> None:
    """Name, in one message, every option that is still needed."""
    missing = [_HINTS[name] for name, value in known.items() if value is None]
    if missing:
        them = "it" if len(missing) == 1 else "them"
        raise InputError(f"{source}: the file does not state {' or '.join(missing)}; give {them}")


def choose_camera(source: object, cameras: Sequence[str], wanted: str | None) -> str:
    if wanted is None and len(cameras) == 1:
        return cameras[0]
    if wanted is None or wanted not in cameras:
        raise InputError(f"{source}: choose one of its cameras with --camera: {', '.join(map(repr, cameras))}")
    return wanted
