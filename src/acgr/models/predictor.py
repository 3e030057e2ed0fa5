"""One-shot prediction and streaming, for any module that can advance a state and answer from it."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch
from torch import nn

from acgr.devices import exact_float32
from acgr.graph import Timing, Window, read_window
from acgr.heap import keep_freed_memory
from acgr.models.blocks import Normalised, Streamed
from acgr.ops.lanes import DTYPES
from acgr.recordings import Alignment, Recording
from acgr.recordings.events import pack_events
from acgr.streaming import Stream

Result = TypeVar("Result")


class Predictor(Streamed, Generic[Result]):
    timing: Timing

    def advance(self, window: Window, state: Any) -> Any:
        raise NotImplementedError

    def remember(self, state: Any) -> Any:
        raise NotImplementedError

    def answer(self, state: Any, memories: Sequence[Any]) -> Result:
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def window(self, recording: Recording, t: int, frame_delay: int = 0, frame: int | None = None) -> Window:
        """The input of a query, as `predict` reads it. A list of windows is a batch for `forward`."""
        return read_window(recording, t, self.timing, frame_delay, frame)

    def predict(self, recording: Recording, t: int, frame_delay: int = 0, frame: int | None = None) -> Result:
        """The answer at `t` microseconds, from the events before it and the newest frame at or before it.

        Args:
            recording: From `acgr.open`.
            t: The time on the recording's clock.
            frame_delay: Use only frames that are this many microseconds old, as when they arrive late.
            frame: Use no frame after the one with this index; -1 uses none.
        """
        return self.answer_window(self.window(recording, t, frame_delay, frame))

    def answer_window(self, window: Window) -> Result:
        with self.evaluating(), torch.no_grad(), exact_float32(self.device):
            memories = [self.remember(self.advance(past, None)) for past in window.past]
            return self.answer(self.advance(window, None), memories)

    def stream(
        self,
        width: int,
        height: int,
        alignment: Alignment | None = None,
        hot_pixels: np.ndarray | None = None,
        dtype: torch.dtype | None = None,
    ) -> Stream[Result]:
        """A stream on a copy of the weights and settings as they are now.

        Args:
            width: Of the event sensor.
            height: Of the event sensor.
            alignment: How frames of another size or view map onto the sensor.
            hot_pixels: A boolean (height, width) mask of pixels whose events are left out.
            dtype: The precision to compute in, if not the weights'.
        """
        frozen = self.frozen(dtype)
        frozen._ready_for_stream()
        inference = _Inference(frozen)
        stream = Stream(inference, width, height, alignment, hot_pixels)
        inference.warm_up(width, height)
        return stream

    def _ready_for_stream(self) -> None:
        # A module's parts come before it.
        modules = [module for module in self.modules() if isinstance(module, Streamed)][::-1]
        if self.device.type == "cuda":
            for module in modules:
                module.ready_for_gpu()
        elif self.device.type == "cpu" and self.dtype in DTYPES:
            for module in modules:
                module.ready_for_cpu()
            keep_freed_memory()

    def frozen(self, dtype: torch.dtype | None = None) -> Self:
        """A copy for inference on this device only, with batch norm folded and layers fused."""
        dtype = dtype or self.dtype
        frozen = copy.deepcopy(self).eval()
        with torch.no_grad():
            for module in list(frozen.modules()):
                if isinstance(module, Normalised) and not isinstance(module.norm, nn.Identity):
                    module.fold(dtype)
        for module in frozen.requires_grad_(False).to(dtype).modules():
            if isinstance(module, Streamed):
                module.fuse()
        return frozen

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        in_training = [module for module in self.modules() if module.training]
        for module in in_training:
            module.training = False
        try:
            yield
        finally:
            for module in in_training:
                module.training = True


class _Inference(Generic[Result]):
    """A frozen predictor as a stream calls it."""

    def __init__(self, predictor: Predictor[Result]) -> None:
        self.timing, self._predictor, self._device = predictor.timing, predictor, predictor.device

    def warm_up(self, width: int, height: int) -> None:
        """Run every kind of update once, so that nothing compiles in the middle of the stream."""
        events = pack_events(np.array([-1, 0]), *np.zeros((3, 2), int))
        for frame in (None, np.zeros((height, width), np.uint8)):
            state = self.advance(Window(width, height, 0, events[:1], frame), None)
            state = self.advance(Window(width, height, 0, events[1:]), state)
            self.answer(state, [self.remember(state)] * self.timing.memory if self.timing.memory else [])

    def advance(self, window: Window, state: Any) -> Any:
        return self._in_own_precision(self._predictor.advance, window, state)

    def remember(self, state: Any) -> Any:
        return self._in_own_precision(self._predictor.remember, state)

    def answer(self, state: Any, memories: Sequence[Any]) -> Result:
        return self._in_own_precision(self._predictor.answer, state, memories)

    def _in_own_precision(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """States outlive a call, so the caller's autocast must not change their type."""
        if self._device.type == "cpu" and not torch.is_autocast_enabled("cpu"):
            return work(*arguments)
        with exact_float32(self._device), torch.autocast(self._device.type, enabled=False):
            return work(*arguments)
