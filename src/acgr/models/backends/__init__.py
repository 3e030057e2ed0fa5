"""The back ends, by name."""

from acgr.models.backends.base import Backend
from acgr.models.backends.depth import DepthDecoder
from acgr.models.backends.nano import Nano

BACKENDS: dict[str, type[Backend]] = {"nano": Nano, "depth": DepthDecoder}
