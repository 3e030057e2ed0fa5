"""What a DETR-style decoder gives."""

from typing import NamedTuple

import torch
from torch import Tensor


class Proposals(NamedTuple):
    """Each decoder layer's answer, for every sample and query."""

    logits: Tensor
    """(L, B, Q, classes)."""
    boxes: Tensor
    """(L, B, Q, 4): centre and size, as shares of the sensor's sides."""
    sensor: tuple[int, int]


def corners(boxes: Tensor) -> Tensor:
    centres, sizes = boxes.chunk(2, -1)
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1)
