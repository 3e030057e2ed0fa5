"""Exact, incremental inference on input that arrives in pieces."""

from acgr.streaming.replay import Answer, query_times, replay
from acgr.streaming.stream import MAX_LATENESS, Stream, Streamable

__all__ = ["MAX_LATENESS", "Answer", "Stream", "Streamable", "query_times", "replay"]
