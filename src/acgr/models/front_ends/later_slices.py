"""Layer 1 on the slices after the anchor, fused for a stream on a CPU.

An update has a few hundred nodes, which cost less than the hundred PyTorch calls that the layers make for them.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numba import types, uint32
from torch import Tensor

from acgr.compiled import compiled
from acgr.graph import PATCH, Window
from acgr.graph.voxels import Voxels, find_voxels
from acgr.models.blocks import Embedding
from acgr.models.config import EncoderConfig
from acgr.models.front_ends.graph_layers import JointConv
from acgr.models.front_ends.pooling import POOLING
from acgr.ops.gathering import BITS, as_bits, sum_neighbours
from acgr.ops.product import Product


class Later(NamedTuple):
    """The latest voxels, and each convolution's `Carry` as host arrays."""

    voxels: Voxels
    frames: list[np.ndarray]
    last_slices: list[np.ndarray]


class LaterSlices:
    """Made from frozen layers. It takes a state with `graph`, `carries`, `pool` and `later`."""

    def __init__(self, embedding: Embedding, convs: Iterable[Any], config: EncoderConfig) -> None:
        self._config, self._timing, self._dtype = config, config.timing, embedding.linear.weight.dtype
        self._embedding = np.ascontiguousarray(embedding.linear.weight.T.float()), embedding.linear.bias.float().numpy()
        self._convs = [_Conv(conv, self._dtype) for conv in convs]
        self._no_bits = as_bits(torch.empty(0, dtype=self._dtype))

    def add(self, window: Window, state: Any, added: Tensor | None = None) -> Any:
        """The state with `window`'s slices. `added` (1, h, w, C) is added to the embedded nodes in its cells."""
        earlier = state.later or Later(
            state.graph.voxels,
            [self._no_bits if carry.frames is None else as_bits(carry.frames).ravel() for carry in state.carries],
            [carry.last_slice.float().numpy() for carry in state.carries],
        )
        voxels = find_voxels([window], self._timing, self._config.radius, earlier.voxels)
        count, width, last_slices = len(voxels.counts), self._config.channels[0], []
        nodes = np.zeros((len(voxels.cells), len(self._convs[0].gain)), np.float32)
        _embed(nodes, voxels.counts, voxels.places, *self._embedding, self._timing.slices, window.width, window.height)
        if added is not None:
            nodes[:count, :width] += added[0, voxels.places[2], voxels.places[3]].float().numpy()
        for conv, frames, continued in zip(self._convs, earlier.frames, earlier.last_slices, strict=True):
            nodes[count:, : continued.shape[1]] = continued[: len(nodes) - count]
            last_slices.append(nodes[voxels.last_nodes])
            nodes = conv(nodes, frames, voxels)

        pool = state.pool
        pooled, times = {side: planes.clone() for side, planes in pool.planes.items()}, pool.times.clone()
        for side, planes in pooled.items():
            _pool(as_bits(planes)[0], side, nodes, voxels.places)
        _pool_times(times.numpy()[0, :, :, 0], voxels.places, self._timing.slices)
        later = Later(voxels, earlier.frames, last_slices)
        return state._replace(pool=pool._replace(planes=pooled, times=times), later=later)


class _Conv:
    """A `JointConv` into event nodes as one product: the root weight is one more tap."""

    def __init__(self, conv: JointConv, dtype: torch.dtype) -> None:
        kernel = conv.kernel(dtype)
        self.gain, self._width = kernel.previous_gain.float().numpy(), kernel.root.shape[1]
        self._side, self._channel_multiple = len(kernel.for_events), conv.form.channel_multiple
        root = F.pad(kernel.root, (0, 0, 0, len(self.gain) - len(kernel.root)))
        self._product = Product(torch.cat([kernel.for_events.flatten(0, 2), root]).T, conv.conv.get_parameter("bias"))

    def __call__(self, sources: np.ndarray, frames: np.ndarray, voxels: Voxels) -> np.ndarray:
        """The own nodes' outputs, with room for the next convolution's continued nodes and padded channels."""
        count, side, width = len(voxels.counts), self._side, self._width
        out = np.zeros((len(sources), width + -width % self._channel_multiple), np.float32)
        step, inputs = len(self._product.rows), (sources.ravel(), self.gain, frames, voxels.index)
        for start in range(0, count, step):
            cells = voxels.cells[start : min(start + step, count)]
            sum_neighbours(self._product.rows.ravel(), *inputs, cells, side, len(self.gain), side * side + 1)
            _widen(out[start:], self._product(len(cells), relu=True))
        return out


_INT, _FLOATS, _ROWS, _PLACES = types.int64, types.float32[::1], types.float32[:, ::1], types.int64[:, ::1]


@compiled((_ROWS, types.int32[:, ::1], _PLACES, _ROWS, _FLOATS, _INT, _INT, _INT))
def _embed(
    nodes: np.ndarray,
    counts: np.ndarray,
    places: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    slices: int,
    width: int,
    height: int,
) -> None:
    """Each voxel's embedding, followed by its (t, y, x)."""
    channels = len(bias)
    for node in range(len(counts)):
        for channel in range(channels):
            nodes[node, channel] = bias[channel]
        for place in range(counts.shape[1]):
            if counts[node, place]:
                value = np.log1p(np.float32(counts[node, place]))
                for channel in range(channels):
                    nodes[node, channel] += value * weight[place, channel]
        for channel in range(channels):
            nodes[node, channel] = max(nodes[node, channel], np.float32(0))
        nodes[node, channels] = (places[1, node] + 0.5) / slices
        nodes[node, channels + 1] = places[2, node] * PATCH / height
        nodes[node, channels + 2] = places[3, node] * PATCH / width


@compiled([(_ROWS, each.dtype[:, ::1]) for each in BITS])
def _widen(out: np.ndarray, rows: np.ndarray) -> None:
    out_bits, shift = out.view(np.uint32), uint32(32 - 8 * rows.itemsize)
    for node in range(len(rows)):
        for channel in range(rows.shape[1]):
            out_bits[node, channel] = uint32(rows[node, channel]) << shift


@compiled([(each.dtype[:, :, ::1], _INT, _ROWS, _PLACES) for each in BITS])
def _pool(plane: np.ndarray, side: int, nodes: np.ndarray, places: np.ndarray) -> None:
    """Floats that are not negative are in the order of their bits. A ReLU may leave a zero's sign, so it is masked."""
    node_bits, shift = nodes.view(np.uint32), uint32(32 - 8 * plane.itemsize)
    for node in range(places.shape[1]):
        cell = plane[places[2, node] // side, places[3, node] // side]
        for channel in range(len(cell)):
            cell[channel] = max(uint32(cell[channel]), uint32((node_bits[node, channel] & 0x7FFFFFFF) >> shift))


@compiled((types.float32[:, :], _PLACES, _INT))
def _pool_times(times: np.ndarray, places: np.ndarray, slices: int) -> None:
    # Nodes come in time order, and are newer than any before them.
    for node in range(places.shape[1]):
        times[places[2, node] // POOLING, places[3, node] // POOLING] = (places[1, node] + 0.5) / slices
