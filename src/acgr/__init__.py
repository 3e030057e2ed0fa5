"""Object detection and depth at any instant, from one graph of frames and events."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from acgr.errors import AcgrError, InputError, StreamError

if TYPE_CHECKING:
    from acgr.recordings import Alignment as Alignment
    from acgr.recordings import Recording as Recording
    from acgr.recordings import open as open

# Imported on first use, so that reading a recording does not wait for PyTorch.
_HOMES = {
    "Alignment": "acgr.recordings",
    "Recording": "acgr.recordings",
    "open": "acgr.recordings",
}

__all__ = ["AcgrError", "InputError", "StreamError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'acgr' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
