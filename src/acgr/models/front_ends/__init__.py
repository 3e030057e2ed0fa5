"""The front ends, by name."""

from acgr.models.front_ends.base import FrontEnd
from acgr.models.front_ends.encoder import ACGR

FRONT_ENDS: dict[str, type[FrontEnd]] = {"acgr": ACGR}
