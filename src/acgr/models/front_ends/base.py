"""What comes before a back end: ACGR, or one of the designs that it is compared with."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from acgr.errors import InputError
from acgr.graph import PATCH, Window
from acgr.models.config import EncoderConfig
from acgr.models.front_ends.fused import FusedLayer
from acgr.models.front_ends.pooling import POOLING
from acgr.models.predictor import Predictor

STRIDES = {1: PATCH, 2: PATCH * POOLING, 3: PATCH * POOLING**2}


class FrontEnd(Predictor[tuple[Tensor, ...]]):
    """Turns windows into the maps of some of three stages, each ceil(sensor / stride) cells a side."""

    def __init__(self, config: EncoderConfig, stages: Sequence[int]) -> None:
        super().__init__()
        if not stages or not set(stages) <= set(STRIDES):
            raise InputError(f"stages must be some of 1, 2 and 3, got {stages}")
        self.config, self.timing, self.stages = config, config.timing, tuple(sorted(set(stages)))
        self.channels = tuple(config.channels[stage - 1] for stage in self.stages)
        self.strides = tuple(STRIDES[stage] for stage in self.stages)
        self.fused: FusedLayer | None = None

    def encode(self, windows: Sequence[Window], state: Any = None) -> Any:
        """A state, whose `sensor` is (width, height): of a batch, or of the window in `state` with its next slices."""
        raise NotImplementedError

    def maps(self, state: Any) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def forward(self, windows: Sequence[Window]) -> tuple[Tensor, ...]:
        """One (B, C, H, W) map per stage."""
        return self.maps(self.encode(windows))

    def advance(self, window: Window, state: Any) -> Any:
        if state is not None and not self.config.events:
            return state
        if self.fused is None or window.crop:
            return self.encode([window], state)
        return self.encode_fused(self.fused, self.used([window])[0], state)

    def encode_fused(self, layer: FusedLayer, window: Window, state: Any) -> Any:
        """What `encode` does for one window, once `fuse` has made the `layer`."""
        return layer.add(window, state)

    def answer(self, state: Any, memories: Sequence[Any]) -> tuple[Tensor, ...]:
        # A map may be part of a stream's state, which the caller must not be able to change.
        return tuple(maps[0].clone() for maps in self.maps(state))

    def used(self, windows: Sequence[Window]) -> Sequence[Window]:
        """The windows without a sensor that the configuration leaves out."""
        if not self.config.frames:
            windows = [replace(window, frame=None) for window in windows]
        if not self.config.events:
            windows = [replace(window, events=window.events[:0]) for window in windows]
        return windows
