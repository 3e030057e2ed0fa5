"""Timing, and the records of it."""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor

Value = TypeVar("Value")


@dataclass(frozen=True)
class Measurement:
    """Times are in milliseconds."""

    method: str
    calls: int
    mean: float
    median: float
    p99: float
    error: float | None
    """The largest relative error against the float32 reference, before any suppression of boxes."""

    @classmethod
    def of(cls, method: str, seconds: Sequence[float], errors: Sequence[float] = ()) -> Self:
        times = np.array(seconds) * 1000
        median, p99 = np.percentile(times, [50, 99]).tolist()
        return cls(method, len(times), float(times.mean()), median, p99, max(errors, default=None))


@dataclass(frozen=True)
class Comparison:
    work: str
    measurements: list[Measurement]
    """The baseline comes last."""

    def speed_up(self, measurement: Measurement) -> float:
        """By the means, so that the costly updates at frames count in full."""
        return self.measurements[-1].mean / measurement.mean


def timed(device: torch.device, work: Callable[..., Value], *arguments: object) -> tuple[Value, float]:
    began = perf_counter()
    value = work(*arguments)
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return value, perf_counter() - began


def relative_error(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    pairs = zip(found, expected, strict=True)
    return max(float((ours.float() - exact).norm() / exact.norm().clamp(min=1e-12)) for ours, exact in pairs)


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return str(device)
    return f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"
