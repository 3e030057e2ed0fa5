"""A model's answer, drawn over the input that it was given."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from acgr.recordings import Recording
from acgr.rendering.canvas import side_by_side
from acgr.rendering.depth import draw_depth
from acgr.rendering.scene import draw_scene

EVENT_TRAIL = 10_000


@lru_cache(maxsize=1)
def _frame(recording: Recording, index: int) -> np.ndarray | None:
    """A video draws many answers over one frame, which is decoded once."""
    return recording.frame(index) if index >= 0 else None


def draw_result(recording: Recording, t: int, result: Any, classes: Sequence[str], title: str = "") -> np.ndarray:
    """The newest frame and events at `t`, with the result's boxes over them or its depth beside them."""
    newest = recording.frame_before(t)
    age = f"frame {newest} + {(t - recording.frame_times[newest]) / 1000:4.1f} ms" if newest >= 0 else "no frame"
    inputs = _frame(recording, newest), recording.events(t - EVENT_TRAIL, t)
    size, caption = (recording.width, recording.height), f"{title}  {age}".strip()
    if hasattr(result, "depth"):
        return side_by_side([draw_scene(*inputs, size, caption=caption), draw_depth(result.depth, "depth")])
    return draw_scene(*inputs, size, result.boxes, result.labels, classes, result.scores, caption)
