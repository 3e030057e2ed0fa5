"""Reading and writing recordings and their labels. Nothing here imports PyTorch."""

from acgr.recordings.alignment import Alignment
from acgr.recordings.base import DepthMaps, Recording
from acgr.recordings.events import EVENT_DTYPE
from acgr.recordings.labels import Boxes, Labels
from acgr.recordings.memory import ArrayRecording
from acgr.recordings.native import NativeWriter, write_native
from acgr.recordings.opening import open
from acgr.recordings.options import OpenOptions

__all__ = [
    "EVENT_DTYPE",
    "Alignment",
    "ArrayRecording",
    "Boxes",
    "DepthMaps",
    "Labels",
    "NativeWriter",
    "OpenOptions",
    "Recording",
    "open",
    "write_native",
]
