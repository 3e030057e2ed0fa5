"""Layer 1 of a frozen encoder, in a few kernels. The layers make a hundred calls, which cost more than an update."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from acgr.graph import Graph, Window, build_graph
from acgr.models.blocks import Embedding
from acgr.models.config import EncoderConfig
from acgr.models.front_ends.pooling import Pool, pool_nodes


class Layer1(NamedTuple):
    """A front end's frozen layers, up to the first pooling."""

    config: EncoderConfig
    stages: Sequence[int]
    voxels: Embedding
    patches: Embedding | None
    convs: Sequence[Any]


class FusedState(NamedTuple):
    """It is never changed in place, so a stream can go back to it."""

    sensor: tuple[int, int]
    graph: Graph
    """Without nodes: it has the coordinates."""
    pool: Pool
    carry: Any
    """What the window's later slices need."""


class FusedLayer:
    """For single windows of a whole sensor. Each kind of device has its own."""

    def __init__(self, layer: Layer1) -> None:
        config, weight = layer.config, layer.voxels.linear.weight
        self.timing, self.radius, self.width = config.timing, config.radius, config.channels[0]
        self.device, self.dtype, self._stages = weight.device, weight.dtype, layer.stages
        self._empty: FusedState | None = None

    def add(self, window: Window, state: FusedState | None, added: Tensor | None = None) -> FusedState:
        """The state with `window`'s frame and slices. An embedded event node gains its cell of `added`."""
        state = state or self.start(window)
        return self.run(self.build(window, state), window, state, added)

    def build(self, window: Window, state: FusedState) -> Any:
        """Count the events, and lay the frame out."""
        raise NotImplementedError

    def run(self, built: Any, window: Window, state: FusedState, added: Tensor | None = None) -> FusedState:
        raise NotImplementedError

    def start(self, window: Window) -> FusedState:
        """The state without any node."""
        empty, sensor = self._empty, (window.width, window.height)
        if empty is None or empty.sensor != sensor:
            blank = replace(window, events=window.events[:0], frame=None)
            graph = build_graph([blank], self.timing, self.radius, self.device)
            nodes = torch.empty(0, self.width, dtype=self.dtype, device=self.device)
            self._empty = empty = FusedState(sensor, graph, pool_nodes(graph, None, nodes, self._stages, None), None)
        return empty
