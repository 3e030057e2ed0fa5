"""What a back end offers to `Model`."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from acgr.models.results import Depth, Detections


class Backend(nn.Module):
    """Built from the encoder's channels and strides and the number of classes; `forward(maps)` gives raw outputs."""

    task: ClassVar[Literal["detection", "depth"]]
    stages: ClassVar[tuple[int, ...]]
    """The encoder's stages that it reads."""

    def loss(self, outputs: Any, truths: Sequence[Any]) -> dict[str, Tensor]:
        """Named terms that add up to a batch's loss. A truth is `Boxes`, or an (H, W) array of metres."""
        raise NotImplementedError

    def result(self, outputs: Any, sensor: tuple[int, int], score_threshold: float) -> Detections | Depth:
        """The answer for a batch of one."""
        raise NotImplementedError
