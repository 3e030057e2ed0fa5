"""Answering in real time: from a camera, a network stream or a recording at its true pace."""

from acgr.live.inivation import InivationSource, is_live
from acgr.live.live_stream import LiveStream
from acgr.live.paced import paced
from acgr.live.recent import RecentInput

__all__ = ["InivationSource", "LiveStream", "RecentInput", "is_live", "paced"]
