"""Choosing a device and a precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

import torch

from acgr.errors import InputError

_PRECISION_LOCK = RLock()


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or the best one here."""
    if name in (None, "auto"):
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        probe = torch.zeros(1, device=name)
        probe.cpu()
        return probe.device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device {name}: cannot be used: {str(error).splitlines()[0]}") from None


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    """`float32`, `bfloat16`, or `auto` for bfloat16 where the hardware computes in it."""
    if precision != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16}[precision]
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


@contextmanager
def exact_float32(device: torch.device) -> Iterator[None]:
    """cuDNN rounds float32 to 10 bits by default, which is coarser than a stream's promise of 1e-4."""
    if device.type != "cuda":
        yield
        return
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    # The setting belongs to the process, so threads take turns; they share the GPU's queue anyway.
    with _PRECISION_LOCK:
        before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
        try:
            yield
        finally:
            convolutions.fp32_precision = before
