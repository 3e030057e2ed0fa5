"""What a model answers, as host arrays."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Detections:
    """The objects found, best first."""

    boxes: np.ndarray
    """float32 (n, 4): x1, y1, x2, y2 in sensor pixels."""
    scores: np.ndarray
    labels: np.ndarray
    """Indices into `model.classes`."""

    def __len__(self) -> int:
        return len(self.scores)


@dataclass(frozen=True)
class Depth:
    depth: np.ndarray
    """float32 (H, W), in metres."""
