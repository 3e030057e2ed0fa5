"""Work of fixed shapes as a CUDA graph: at one window a time, launching its kernels costs more than running them."""

import gc
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

WARM_UP_RUNS = 2


class _Recording(NamedTuple):
    replay: Callable[[], None]
    outputs: Any
    inputs: list[Tensor]
    work: Callable[..., Any]
    """It keeps alive the other tensors that the graph reads."""


class Replayed:
    """For one stream, on whose sensor the shapes never change."""

    def __init__(self) -> None:
        self._recordings: dict[Hashable, _Recording] = {}

    def __call__(self, kind: Hashable, work: Callable[..., Any], tensors: Sequence[Tensor]) -> Any:
        """`work(*tensors)`, whose result holds until the next call. Only the first `work` of each `kind` ever runs."""
        if kind not in self._recordings:
            # The caller's inference mode would forbid later copies outside it.
            with torch.inference_mode(False):
                inputs = [tensor.clone() for tensor in tensors]
                self._recordings[kind] = _Recording(*_capture(work, inputs), inputs, work)
        replay, outputs, inputs, _ = self._recordings[kind]
        for target, source in zip(inputs, tensors, strict=True):
            target.copy_(source)
        replay()
        return outputs


def _capture(work: Callable[..., Any], inputs: list[Tensor]) -> tuple[Callable[[], None], Any]:
    with torch.cuda.device_of(inputs[0]):
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        # Libraries choose their kernels, and caches fill, before the capture.
        with torch.cuda.stream(side):
            for _ in range(WARM_UP_RUNS):
                work(*inputs)
        # Other threads may go on using the GPU.
        with _own_memory(), torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            outputs = work(*inputs)
    return graph.replay, outputs


@contextmanager
def _own_memory() -> Iterator[None]:
    """A graph must hold its own workspace of cuBLAS, which `torch.compile` frees at will.

    And collecting another graph in the middle of a capture would end it.
    """
    collecting = gc.isenabled()
    gc.disable()
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        if collecting:
            gc.enable()
