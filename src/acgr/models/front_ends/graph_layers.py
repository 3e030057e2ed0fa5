"""Look-up-table spline convolutions: on the joint graph of frame and event nodes, and on a pooled lattice."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from acgr.graph import Graph
from acgr.models.blocks import Norm, Normalised, node_product
from acgr.models.config import EncoderConfig
from acgr.ops import SplineConv, dense_conv, plane_conv, sparse_conv
from acgr.ops.changed import TrackedConv
from acgr.ops.sparse import CHANNEL_MULTIPLE

CONTROL_POINTS = 5
CROWDED = 0.5
"""With more of the voxels occupied, a CPU is faster at convolving whole planes than at gathering neighbours."""

Kernel = TypeVar("Kernel")


class Form(NamedTuple):
    """A way to sum over the edges into event nodes, and the multiple that it likes channels padded to."""

    convolve: Callable[..., Tensor]
    channel_multiple: int


FORMS = {"sparse": Form(sparse_conv, CHANNEL_MULTIPLE), "dense": Form(dense_conv, 1)}


class LookupConv(Normalised, Generic[Kernel]):
    """Holds a `SplineConv`'s parameters, and turns them into a kernel: at every call, or once when folded."""

    def __init__(self, inputs: int, outputs: int, radius: int) -> None:
        super().__init__()
        self.conv = SplineConv(inputs, outputs, dim=2, kernel_size=CONTROL_POINTS, aggr="add", bias=False)
        self.norm = Norm(outputs)
        self.radius = radius
        self._folded: dict[torch.dtype, Kernel] = {}

    @property
    def root(self) -> Tensor:
        assert self.conv.lin is not None
        return self.conv.lin.weight.T

    def kernel(self, dtype: torch.dtype) -> Kernel:
        return self._folded[dtype] if dtype in self._folded else self._make_kernel(dtype)

    def _make_kernel(self, dtype: torch.dtype) -> Kernel:
        raise NotImplementedError

    def _absorb(self, scale: Tensor, bias: nn.Parameter) -> None:
        self.conv.weight.mul_(scale)
        self.root.mul_(scale)
        self.conv.bias = bias
        self._folded = {bias.dtype: self._make_kernel(bias.dtype)}


def _for_planes(table: Tensor, dtype: torch.dtype) -> Tensor:
    """The same table, stored in the order that a channels-last convolution reads."""
    return table.permute(3, 0, 1, 2).to(dtype).contiguous().permute(1, 2, 3, 0)


class JointKernel(NamedTuple):
    for_frames: Tensor
    for_events: Tensor
    root: Tensor
    previous_gain: Tensor
    frame_gain: Tensor
    event_gain: Tensor

    def taps(self) -> Tensor:
        """(offsets + 1, in, out): the root weight comes last."""
        return torch.cat([self.for_frames.flatten(0, 1), self.root[None]])


class Carry(NamedTuple):
    """The sources that later slices of the same window need."""

    frames: Tensor | None
    last_slice: Tensor


class JointConv(LookupConv[JointKernel]):
    """Messages within and between frame nodes and event nodes. Each kind of edge has a gain on its source."""

    def __init__(self, inputs: int, outputs: int, config: EncoderConfig) -> None:
        super().__init__(inputs, outputs, config.radius)
        self.form = FORMS["sparse"]
        self.cross_edges, self.slices = config.cross_edges and config.frames and config.events, config.slices
        self.previous_gain = nn.Parameter(torch.ones(inputs), config.events)
        self.frame_gain = nn.Parameter(torch.full((inputs,), float(config.cross_gain)), self.cross_edges)
        self.event_gain = nn.Parameter(torch.full((inputs,), float(config.cross_gain)), self.cross_edges)

    def _make_kernel(self, dtype: torch.dtype) -> JointKernel:
        table = self.conv.lookup_table(self.radius)
        padding = -len(self.root) % self.form.channel_multiple
        return JointKernel(
            _for_planes(table, dtype),
            F.pad(table.to(dtype), (0, 0, 0, padding)),
            self.root.to(dtype),
            F.pad(self.previous_gain.to(dtype), (0, padding)),
            self.frame_gain.to(dtype),
            (self.event_gain / self.slices).to(dtype),
        )

    def forward(
        self, graph: Graph, frames: Tensor | None, events: Tensor, carry: Carry | None
    ) -> tuple[Tensor | None, Tensor, Carry]:
        """Update `frames` (F, h, w, in) and `events` (N, in). `carry` comes from the graph that this one continues."""
        kernel = self.kernel(events.dtype)
        padding, count = len(kernel.previous_gain) - events.shape[1], len(events)
        frame_sources = None if carry is None else carry.frames
        if frames is not None and self.cross_edges:
            frame_sources = graph.per_sample(F.pad(frames * kernel.frame_gain, (0, padding, *[self.radius] * 4)))
        sources = torch.cat([events, carry.last_slice]) if carry is not None and graph.continued else events
        out = self._into_events(graph, sources, frame_sources, kernel) + node_product(events, kernel.root)
        if self.conv.bias is not None:
            out += self.conv.bias
        carry = Carry(frame_sources, events[graph.last_nodes].clone())
        if frames is None:
            return None, self.norm(out).relu_(), carry

        frames_out = self._into_frames(graph, frames, events, kernel)
        if self.training:
            # Both kinds of node are one graph, and share its batch statistics.
            frames_out, out = self.norm(torch.cat([frames_out, out])).relu_().split([len(frames_out), count])
        else:
            frames_out, out = self.norm(frames_out).relu_(), self.norm(out).relu_()
        return frames_out.view(*frames.shape[:3], -1), out, carry

    def _into_events(self, graph: Graph, events: Tensor, frames: Tensor | None, kernel: JointKernel) -> Tensor:
        nodes, width = (graph.index, graph.cells, len(graph.counts)), len(kernel.root)
        if self.form.convolve is sparse_conv and events.is_cpu and graph.occupancy > CROWDED:
            frames = None if frames is None else frames[..., :width]
            return dense_conv(events, kernel.previous_gain[:width], frames, kernel.for_frames, *nodes)
        if padding := len(kernel.previous_gain) - width:
            events = F.pad(events, (0, padding))
        return self.form.convolve(events, kernel.previous_gain, frames, kernel.for_events, *nodes)

    def _into_frames(self, graph: Graph, frames: Tensor, events: Tensor, kernel: JointKernel) -> Tensor:
        sources = rows = frames.flatten(0, 2)
        if self.cross_edges:
            early, cells = graph.early_events
            sources = rows.index_add(0, cells, events * kernel.event_gain * early)
        out = plane_conv(sources.view_as(frames), kernel.for_frames, self.conv.bias)
        return out.flatten(0, 2).addmm_(rows, kernel.root)


class PooledConv(LookupConv[Tensor]):
    """After pooling the lattice is small and nearly full, so the masked dense form is the fast one."""

    def __init__(self, inputs: int, outputs: int, radius: int, relu: bool = True) -> None:
        super().__init__(inputs, outputs, radius)
        self.relu = relu
        self.tracked: TrackedConv | None = None

    def _make_kernel(self, dtype: torch.dtype) -> Tensor:
        table = self.conv.lookup_table(self.radius).clone()
        table[self.radius, self.radius] += self.root
        return _for_planes(table, dtype)

    def ready_for_cpu(self) -> None:
        weight = self.kernel(self.conv.weight.dtype).permute(3, 2, 0, 1)
        self.tracked = TrackedConv(weight, self.conv.bias, relu=self.relu)

    def forward(self, planes: Tensor, occupied: Tensor | None) -> Tensor:
        """Update (B, h, w, in) planes. `occupied` (B, h, w, 1) marks the cells that hold a node; None means all."""
        if self.tracked is None:
            out = self.norm_of_nodes(plane_conv(planes, self.kernel(planes.dtype), self.conv.bias), occupied)
            out = out.relu_() if self.relu else out
        else:
            out = self.tracked(planes.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return out if occupied is None else out.where(occupied, 0)
