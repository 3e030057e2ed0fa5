"""The sparse convolution as PyTorch operators, with one backward rule for every device."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from acgr.ops import chunked, gathering
from acgr.ops.dense import plane_conv
from acgr.ops.lanes import DTYPES

CHANNEL_MULTIPLE = 8
"""Rows of a multiple of this many channels are gathered with whole vector loads, several times faster."""

_SOURCES = "Tensor events, Tensor? previous_gain, Tensor? frames"
torch.library.define(
    "acgr::sparse_conv", f"({_SOURCES}, Tensor weight, Tensor index, Tensor cells, SymInt count) -> Tensor"
)
torch.library.define(
    "acgr::sparse_conv_weight_gradient", f"({_SOURCES}, Tensor grad, Tensor index, Tensor cells, int side) -> Tensor"
)


def sparse_conv(
    events: Tensor,
    previous_gain: Tensor | None,
    frames: Tensor | None,
    weight: Tensor,
    index: Tensor,
    cells: Tensor,
    count: int,
) -> Tensor:
    """The sum over the edges into each of the first `count` event nodes, as (count, out).

    Weights depend only on the offset, so the neighbours that share one are summed first and multiplied once.

    Args:
        events: (M, in) features of the event nodes.
        previous_gain: (in,) gain on sources in the slice before; None leaves those edges out.
        frames: (B, h + 2 radius, w + 2 radius, in) frame features times their gain, zero where there is no node.
        weight: (dy, dx, in, out) look-up table.
        index: The index map of a `Graph`.
        cells: (M,) the nodes' places in `index`.
        count: The nodes after this many only send messages.
    """
    for source in (previous_gain, frames, weight.mT):
        if source is not None and (source.dtype, source.shape[-1]) != (events.dtype, events.shape[1]):
            raise ValueError(f"sparse_conv needs all of its inputs in {events.dtype}, with {events.shape[1]} channels")
    return torch.ops.acgr.sparse_conv.default(events, previous_gain, frames, weight, index, cells, count)


def has_triton(device: torch.device, dtype: torch.dtype) -> bool:
    """Triton supports compute capability 8.0 and later."""
    usable = device.type == "cuda" and dtype != torch.float64 and find_spec("triton") is not None
    return usable and torch.cuda.get_device_capability(device)[0] >= 8


@cache
def _backend(device: torch.device, dtype: torch.dtype) -> ModuleType:
    if has_triton(device, dtype):
        return import_module("acgr.ops.kernels")
    return gathering if device.type == "cpu" and dtype in DTYPES else chunked


@torch.library.impl("acgr::sparse_conv", "default")
def _convolve(events: Tensor, *arguments: Any) -> Tensor:
    with torch.autocast(events.device.type, enabled=False):
        return _backend(events.device, events.dtype).convolve(events, *arguments)


@torch.library.impl("acgr::sparse_conv_weight_gradient", "default")
def _weight_gradient(events: Tensor, *arguments: Any) -> Tensor:
    return _backend(events.device, events.dtype).weight_gradient(events, *arguments)


@torch.library.register_fake("acgr::sparse_conv")
def _convolve_shape(events: Tensor, *arguments: Any) -> Tensor:
    _, _, weight, _, _, count = arguments
    return events.new_empty(count, weight.shape[-1])


@torch.library.register_fake("acgr::sparse_conv_weight_gradient")
def _weight_gradient_shape(events: Tensor, *arguments: Any) -> Tensor:
    _, _, grad, _, _, side = arguments
    return grad.new_empty(side, side, events.shape[1], grad.shape[1])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:-1])


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """A source's gradient is the same convolution with the edges reversed, so nothing is scattered per edge."""
    events, previous_gain, frames, weight, index, cells = ctx.saved_tensors
    count, plane = grad.shape[0], index.shape[2] * index.shape[3]
    grad = grad.contiguous()
    reverse = weight.flip(0, 1).transpose(2, 3).contiguous()

    grad_events = F.pad(sparse_conv(grad, None, None, reverse, index, cells, count), (0, 0, 0, events.shape[0] - count))
    grad_gain = grad_frames = None
    if previous_gain is not None:
        from_next = sparse_conv(grad, None, None, reverse, index, cells + plane, events.shape[0])
        grad_events = grad_events.addcmul(from_next, previous_gain)
        grad_gain = (from_next * events).sum(0)
    if frames is not None:
        frame_cells = cells[:count] // (plane * index.shape[1]) * plane + cells[:count] % plane
        summed = grad.new_zeros(frames.shape[0] * plane, grad.shape[1]).index_add_(0, frame_cells, grad)
        grad_frames = plane_conv(summed.view(*frames.shape[:3], -1), reverse)
    grad_weight = torch.ops.acgr.sparse_conv_weight_gradient(
        events, previous_gain, frames, grad, index, cells, weight.shape[0]
    )
    return grad_events, grad_gain, grad_frames, grad_weight, None, None, None


torch.library.register_autograd("acgr::sparse_conv", _backward, setup_context=_save)
