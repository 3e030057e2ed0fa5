"""What a back end offers to `Model`."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from acgr.errors import InputError
from acgr.models.results import Depth, Detections

PRIOR = 0.01
"""The probability that an untrained detector gives to every object."""
PRIOR_LOGIT = math.log(PRIOR / (1 - PRIOR))


class Backend(nn.Module):
    """Built from the encoder's channels and strides, the number of classes, and any sizes of its own as keywords.

    `forward(maps, sensor, memories)` gives a batch's raw outputs; `sensor` is (width, height).
    """

    task: ClassVar[Literal["detection", "depth"]]
    stages: ClassVar[tuple[int, ...]]
    """The encoder's stages that it reads."""
    memory = 0
    """How many earlier anchors it remembers."""
    trains_on_crops: ClassVar[bool] = True
    """Whether what it learns on a part of the sensor holds on the whole."""

    def remember(self, maps: Sequence[Tensor], sensor: tuple[int, int]) -> Tensor:
        """What it keeps of the maps at an anchor."""
        raise NotImplementedError

    def loss(self, outputs: Any, truths: Sequence[Any]) -> dict[str, Tensor]:
        """Named terms that add up to a batch's loss. A truth is `Boxes`, or an (H, W) array of metres."""
        raise NotImplementedError

    def result(self, outputs: Any, sensor: tuple[int, int], score_threshold: float) -> Detections | Depth:
        """The answer for a batch of one."""
        raise NotImplementedError


def check_counts(least: int = 1, **counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < least:
            raise InputError(f"{name} must be a whole number, at least {least}, got {count}")
