"""The ACGR encoder: Table 9 of the paper's supplement."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from acgr.graph import ExplicitGraph, Graph, Window, build_graph, explicit_graph
from acgr.graph.keys import EVENT_INPUTS
from acgr.graph.lattice import FRAME_INPUTS
from acgr.models.blocks import Embedding
from acgr.models.config import EncoderConfig
from acgr.models.front_ends.base import STRIDES, FrontEnd
from acgr.models.front_ends.fused import FusedLayer, FusedState, Layer1
from acgr.models.front_ends.fused_cpu import CpuLayer
from acgr.models.front_ends.graph_layers import FORMS, Carry, JointConv, PooledConv
from acgr.models.front_ends.pooling import NO_NODE, POOLING, Pool, pool_nodes, pool_planes
from acgr.models.front_ends.tracked_layers import tracked_planes
from acgr.models.replayed import Replayed
from acgr.ops.changed import as_maps
from acgr.ops.lanes import DTYPES
from acgr.ops.sparse import has_triton
from acgr.recordings import Recording

COORDINATES = 3


class EncoderState(NamedTuple):
    """Layer 1's work on the slices so far. It is never changed in place, so a stream can go back to it."""

    sensor: tuple[int, int]
    """Width and height."""
    graph: Graph
    """The latest slices."""
    embedded: tuple[Tensor | None, Tensor]
    """Their frame nodes and event nodes, before any message has passed."""
    joined: tuple[Tensor | None, Tensor]
    """The same nodes after layer 1."""
    carries: tuple[Carry, ...]
    pool: Pool


class ACGR(FrontEnd):
    """Frames and events as one graph, turned into feature maps for any backbone.

    Args:
        config: The graph and the layers' widths.
        stages: The maps to return, of strides 2, 8 and 32. Layers after the last one are left out.
    """

    def __init__(self, config: EncoderConfig | None = None, stages: Sequence[int] = (1, 2, 3)) -> None:
        config = config or EncoderConfig()
        super().__init__(config, stages)
        width = config.channels[0]
        self.patch_embedding = Embedding(FRAME_INPUTS, width).requires_grad_(config.frames)
        self.voxel_embedding = Embedding(EVENT_INPUTS, width).requires_grad_(config.events)
        self.joint_layer = nn.ModuleList(JointConv(inputs, width, config) for inputs in (width + COORDINATES, width))
        self.pooled_layers = nn.ModuleList(
            PooledLayer(config.channels[stage - 2], config.channels[stage - 1], STRIDES[stage], config.radius)
            for stage in range(2, self.stages[-1] + 1)
        )
        self.tracked: list[tuple[Any, Any, int]] = []
        self.replayed: Replayed | None = None

    def use_form(self, form: str) -> None:
        """Compute layer 1 in the `sparse` form (the default) or the `dense` one. The results are the same."""
        for conv in self.joint_layer:
            conv.form = FORMS[form]  # type: ignore[assignment]

    def encode(self, windows: Sequence[Window], state: EncoderState | None = None) -> EncoderState:
        """Run layer 1 on a batch of windows, or on the next slices of the one window in `state`."""
        return self.encode_graph(self.build(windows, state), (windows[0].width, windows[0].height), state)

    def encode_graph(self, graph: Graph, sensor: tuple[int, int], state: EncoderState | None = None) -> EncoderState:
        embedded = frames, events = self._embed(graph)
        if frames is not None:
            frames = torch.cat([frames, graph.frame_positions().to(frames.dtype)], -1)
        events = torch.cat([events, graph.event_positions().to(events.dtype)], -1)

        carries = []
        for number, conv in enumerate(self.joint_layer):
            frames, events, carry = conv(graph, frames, events, state.carries[number] if state else None)
            carries.append(carry)

        pool = pool_nodes(graph, frames, events, self.stages, state.pool if state else None)
        return EncoderState(sensor, graph, embedded, (frames, events), tuple(carries), pool)

    def fuse(self) -> None:
        layer = Layer1(self.config, self.stages, self.voxel_embedding, self.patch_embedding, list(self.joint_layer))
        self.fused = fused_layer(layer)

    def ready_for_cpu(self) -> None:
        layers: Any = self.pooled_layers
        self.tracked = [(layer.first.tracked, layer.second.tracked, layer.stride) for layer in layers]

    def ready_for_gpu(self) -> None:
        self.replayed = Replayed()

    def maps(self, state: EncoderState | FusedState) -> tuple[Tensor, ...]:
        """Run the pooled layers, and return the stages' maps."""
        pool = state.pool
        first = [pool.planes[1].permute(0, 3, 1, 2)] if 1 in self.stages else []
        if not self.pooled_layers:
            return tuple(first)
        if self.tracked:
            pooled = list(map(as_maps, tracked_planes(self.tracked, pool, state.sensor)))
        else:
            work = partial(_pooled_maps, self.pooled_layers, state.graph, pool.full)
            inputs = pool.planes[POOLING], pool.times
            pooled = self.replayed(pool.full, work, inputs) if self.replayed else work(*inputs)
        return (*first, *(pooled[stage - 2] for stage in self.stages if stage > 1))

    def graph(self, recording: Recording, t: int, frame_delay: int = 0, frame: int | None = None) -> ExplicitGraph:
        """The graph that layer 1 works on at `t`, with its edges written out."""
        return self.written_out(self.build([self.window(recording, t, frame_delay, frame)]))

    def written_out(self, graph: Graph) -> ExplicitGraph:
        with self.evaluating():
            frames, events = self._embed(graph)
        nodes = events if frames is None else torch.cat([frames.flatten(0, 2), events])
        return explicit_graph(graph, nodes, self.config.cross_edges)

    def build(self, windows: Sequence[Window], state: EncoderState | None = None) -> Graph:
        windows = self.used(windows)
        return build_graph(windows, self.timing, self.config.radius, self.device, state.graph if state else None)

    def _embed(self, graph: Graph) -> tuple[Tensor | None, Tensor]:
        dtype = self.dtype
        events = self.voxel_embedding(graph.counts.to(torch.promote_types(dtype, torch.float32)).log1p().to(dtype))
        if not len(graph.patches):
            return None, events
        frames = self.patch_embedding(graph.patches.flatten(0, 2).to(dtype) / 255)
        return frames.view(*graph.patches.shape[:3], -1), events


def _pooled_maps(layers: nn.ModuleList, graph: Graph, full: bool, features: Tensor, times: Tensor) -> list[Tensor]:
    """Not a method, which in a replay would keep a dropped stream's GPU memory until the next collection."""
    maps: list[Tensor] = []
    for layer in layers:
        if maps:
            features, times = pool_planes(features, POOLING), pool_planes(times, POOLING)
        features = layer(graph, features, times, full)
        maps.append(features.permute(0, 3, 1, 2))
    return maps


def fused_layer(layer: Layer1) -> FusedLayer | None:
    """The sparse form's, if the layers' device and type have one."""
    weight = layer.voxels.linear.weight
    if layer.convs[0].form != FORMS["sparse"]:
        return None
    if has_triton(weight.device, weight.dtype):
        # Triton is not installed everywhere.
        from acgr.models.front_ends.fused_gpu import GpuLayer

        return GpuLayer(layer)
    return CpuLayer(layer) if weight.is_cpu and weight.dtype in DTYPES else None


class PooledLayer(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, radius: int) -> None:
        super().__init__()
        self.stride = stride
        self.first = PooledConv(inputs + COORDINATES, outputs, radius)
        self.second = PooledConv(outputs, outputs, radius)

    def forward(self, graph: Graph, features: Tensor, times: Tensor, full: bool) -> Tensor:
        planes = torch.cat([features, times.to(features.dtype), graph.places(self.stride, features.dtype)], -1)
        occupied = None if full else times != NO_NODE
        if occupied is not None:
            planes = planes.where(occupied, 0)
        return self.second(self.first(planes, occupied), occupied)
