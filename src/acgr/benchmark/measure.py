"""Timing, peak memory, and the records of them."""

import ctypes
import platform
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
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
    peak_mib: float | None

    @classmethod
    def of(
        cls, method: str, seconds: Sequence[float], errors: Sequence[float] = (), peak_mib: float | None = None
    ) -> Self:
        times = np.array(seconds) * 1000
        median, p99 = np.percentile(times, [50, 99]).tolist()
        return cls(method, len(times), float(times.mean()), median, p99, max(errors, default=None), peak_mib)


@dataclass(frozen=True)
class Comparison:
    work: str
    measurements: list[Measurement]
    """Ours comes first."""

    def ratio(self, measurement: Measurement) -> float:
        """How many times as long as the first it takes. By the means, so that costly updates count in full."""
        return measurement.mean / self.measurements[0].mean


def now(device: torch.device) -> float:
    """Seconds, once the device has done all that it was given."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return perf_counter()


def timed(device: torch.device, work: Callable[[], Value]) -> tuple[Value, float]:
    """The second of two calls, so that kernels for the input's shape are ready."""
    work()
    began = now(device)
    return work(), now(device) - began


def peak_mib(device: torch.device, work: Callable[[], object]) -> float | None:
    """The most memory that `work` adds: allocated on a GPU, or resident on a CPU under Linux with glibc."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return (torch.cuda.max_memory_allocated(device) - before) / 2**20
    if device.type != "cpu" or platform.libc_ver()[0] != "glibc":
        return None
    # Freed memory that the process has kept would hide new use.
    ctypes.CDLL(None).malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")
        before = _high_water_kib()
    except OSError:
        return None
    work()
    return (_high_water_kib() - before) / 1024


def _high_water_kib() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def relative_error(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    pairs = zip(found, expected, strict=True)
    return max(float((ours.float() - exact).norm() / exact.norm().clamp(min=1e-12)) for ours, exact in pairs)


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return str(device)
    return f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"
