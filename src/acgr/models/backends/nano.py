"""The `nano` detector: a light neck over strides 8 and 32, sized for real time on a CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from acgr.compiled import compiled
from acgr.models.backends.yolox_head import Candidates, YoloxDetector, YoloxHead, gather_planes
from acgr.models.blocks import ConvBlock, Streamed, enlarge
from acgr.ops.changed import as_plane
from acgr.ops.lanes import LANES, add, load_part, store
from acgr.threads import on_threads, thread_count


class Nano(YoloxDetector, Streamed):
    stages = (2, 3)

    def __init__(self, channels: Sequence[int], strides: Sequence[int], classes: int) -> None:
        super().__init__()
        width = channels[0]
        self.factor = strides[1] // strides[0]
        self.narrow = ConvBlock(channels[1], width, side=1)
        self.merge = ConvBlock(width, width)
        self.head = YoloxHead(width, strides, classes)
        self.tracked: list[Any] = []

    def ready_for_cpu(self) -> None:
        """The convolutions then pass host arrays on, as a PyTorch call costs as much as many cells."""
        convs = [self.narrow.tracked, self.merge.tracked, *(scale.joined for scale in self.head.scales)]
        self.tracked = [*convs, self.head.strides] if all(convs) else []

    def forward(self, maps: Sequence[Tensor], sensor: tuple[int, int], memories: Sequence[Tensor]) -> Candidates:
        if self.tracked:
            narrow, merge, *heads, strides = self.tracked
            coarse = narrow.of_plane(as_plane(maps[1]))
            scales = merge.of_plane(_add_enlarged(as_plane(maps[0]), coarse, self.factor, thread_count())), coarse
            return gather_planes(
                [last.of_plane(first.of_plane(scale)) for (first, last), scale in zip(heads, scales, strict=True)],
                strides,
            )
        fine, coarse = maps[0], self.narrow(maps[1])
        return self.head([self.merge(fine + enlarge(coarse, self.factor, fine.shape)), coarse])


@compiled()
def _add_enlarged(fine: np.ndarray, coarse: np.ndarray, factor: int, threads: int) -> np.ndarray:
    out = np.empty(fine.shape, fine.dtype)
    _add_row(threads, len(out), (out, fine, coarse, factor))
    return out


@on_threads
def _add_row(y: int, thread: int, out: np.ndarray, fine: np.ndarray, coarse: np.ndarray, factor: int) -> None:
    _, width, channels = fine.shape
    for x in range(width):
        at, above = (y * width + x) * channels, (y // factor * coarse.shape[1] + x // factor) * channels
        for first in range(0, channels, LANES):
            own = load_part(fine, at + first, channels - first)
            added = load_part(coarse, above + first, channels - first)
            store(out, at + first, add(own, added), channels - first)
