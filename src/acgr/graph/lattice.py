"""A batch of graphs on the lattice. No edge list is built: a padded index map says which voxels hold a node."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from acgr.errors import InputError
from acgr.graph.timing import Timing
from acgr.graph.window import Crop, Window

PATCH = 2
FRAME_INPUTS = PATCH * PATCH * 3
EVENT_INPUTS = PATCH * PATCH * 2


@dataclass(frozen=True)
class Graph:
    """The nodes of B windows on an (h, w) lattice: F planes of frame nodes, and N event nodes.

    Event nodes are ordered by sample, slice, row and column. A graph that continues another also lists that one's
    last slice, after its own nodes, as sources of messages only.
    """

    size: tuple[int, int]
    radius: int
    origin: Tensor
    """(B, 2): the (y, x) coordinates of each sample's first pixel."""
    pixel: Tensor
    """(B, 2): the (y, x) coordinates spanned by one pixel."""

    patches: Tensor
    """uint8 (F, h, w, 12): the pixels of each frame node, by row, column and colour."""
    frame_samples: Tensor
    frame_times: Tensor

    counts: Tensor
    """(N, 8): the events of each voxel, by row, column and polarity."""
    samples: Tensor
    slices: Tensor
    """Counted from the anchor: negative before it."""
    rows: Tensor
    columns: Tensor
    times: Tensor
    """The middle of each node's slice, in windows from the anchor."""

    index: Tensor
    """int32 (B, slices + 2, h + 2 radius, w + 2 radius): 1 + the node in each voxel, or 0."""
    cells: Tensor
    """Each node's place in the flattened `index`, followed by those of the continued slice."""
    last_slice: int
    last_slice_start: int
    """For a single window, the first node of `last_slice`."""

    @property
    def continued(self) -> int:
        """How many nodes of the earlier graph send messages to this one."""
        return len(self.cells) - len(self.counts)

    @cached_property
    def early_events(self) -> tuple[Tensor, Tensor]:
        """The event nodes that send messages to frame nodes, and the frame node in the cell of each."""
        frame_of_sample = self.samples.new_full((len(self.index),), -1)
        frame_of_sample[self.frame_samples] = torch.arange(len(self.frame_samples), device=self.index.device)
        frames = frame_of_sample[self.samples]
        nodes = ((self.slices < 0) & (frames >= 0)).nonzero()[:, 0]
        return nodes, ((frames * self.size[0] + self.rows) * self.size[1] + self.columns)[nodes]

    def per_sample(self, planes: Tensor, missing: float = 0.0) -> Tensor:
        """Spread one plane per frame over the batch."""
        if len(planes) == len(self.index):
            return planes
        return planes.new_full((len(self.index), *planes.shape[1:]), missing).index_copy(0, self.frame_samples, planes)

    def plane_positions(self, times: Tensor, stride: int, samples: Tensor | slice = slice(None)) -> Tensor:
        """(t, y, x) of the nodes in planes with `times` (P, h, w), whose cells are `stride` pixels wide."""
        y, x = (torch.arange(side, device=times.device) * stride for side in times.shape[1:])
        origin, pixel = self.origin[samples, :, None, None], self.pixel[samples, :, None, None]
        y, x = origin[:, 0] + pixel[:, 0] * y[:, None], origin[:, 1] + pixel[:, 1] * x
        return torch.stack(torch.broadcast_tensors(times, y, x), -1)

    def frame_positions(self) -> Tensor:
        return self.plane_positions(self.frame_times[:, None, None].expand(-1, *self.size), PATCH, self.frame_samples)

    def event_positions(self) -> Tensor:
        pixels = torch.stack([self.rows, self.columns], 1) * PATCH
        place = self.origin.index_select(0, self.samples) + self.pixel.index_select(0, self.samples) * pixels
        return torch.cat([self.times[:, None], place], 1)


def build_graph(
    windows: Sequence[Window], timing: Timing, radius: int, device: torch.device, earlier: Graph | None = None
) -> Graph:
    """Build the nodes of equally sized windows. `earlier` holds the same window's slices before these events."""
    sizes = {(window.width, window.height) for window in windows}
    if len(sizes) != 1:
        raise InputError(f"a batch needs windows of one size, got {sorted(sizes)}")
    size = (-(-windows[0].height // PATCH), -(-windows[0].width // PATCH))
    ends = [
        (int(window.events["t"][end]) - window.anchor) // timing.slice_length
        for window in windows
        if len(window.events)
        for end in (0, -1)
    ] or [0]
    first, last = min(ends), max(ends)
    # One plane before the slices holds the continued slice; one after them is empty, for the backward pass.
    shape = (len(windows), last - first + 3, size[0] + 2 * radius, size[1] + 2 * radius)
    plane = shape[2] * shape[3]

    keys = [_keys(window, sample, first, timing, radius, shape) for sample, window in enumerate(windows)]
    index, cells, counts = _count_voxels(torch.from_numpy(np.concatenate(keys)).to(device), shape)
    planes, within = cells // plane, cells % plane
    slices = planes % shape[1] + (first - 1)
    last_slice_start = int(torch.searchsorted(cells, (shape[1] - 2) * plane))
    if earlier is not None and earlier.last_slice == first - 1:
        continued = earlier.cells[earlier.last_slice_start : len(earlier.counts)] % plane
        cells = torch.cat([cells, continued])
        index.view(-1)[continued] = torch.arange(len(counts) + 1, len(cells) + 1, dtype=torch.int32, device=device)

    framed = {sample: window.frame for sample, window in enumerate(windows) if window.frame is not None}
    crops = np.array([window.crop or Crop(0, 0, window.width, window.height) for window in windows], np.float32)
    return Graph(
        size=size,
        radius=radius,
        origin=torch.from_numpy(crops[:, [1, 0]] / crops[:, [3, 2]]).to(device),
        pixel=torch.from_numpy(1 / crops[:, [3, 2]]).to(device),
        patches=_patches(list(framed.values()), size, device),
        frame_samples=torch.tensor(list(framed), dtype=torch.int64, device=device),
        frame_times=torch.tensor([-windows[sample].frame_age / timing.window for sample in framed], device=device),
        counts=counts,
        samples=planes // shape[1],
        slices=slices,
        rows=within // shape[3] - radius,
        columns=within % shape[3] - radius,
        times=(slices + 0.5) / timing.slices,
        index=index,
        cells=cells,
        last_slice=last,
        last_slice_start=last_slice_start,
    )


def _keys(window: Window, sample: int, first: int, timing: Timing, radius: int, shape: tuple[int, ...]) -> np.ndarray:
    """Each event's voxel in the flattened index map, times 8, plus its input channel."""
    events = window.events
    x, y = events["x"].astype(np.int32), events["y"].astype(np.int32)
    within = ((y >> 1) * shape[3] + (x >> 1)) * EVENT_INPUTS + (y & 1) * 4 + (x & 1) * 2 + events["p"]
    planes = (events["t"] - window.anchor) // timing.slice_length + (sample * shape[1] + 1 - first)
    return planes * (shape[2] * shape[3] * EVENT_INPUTS) + (within + (radius * shape[3] + radius) * EVENT_INPUTS)


def _count_voxels(keys: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """The index map, the occupied cells in order and their counts. Marking the map is cheaper than sorting events."""
    voxels = keys >> 3
    occupied = torch.zeros(shape, dtype=torch.bool, device=keys.device).view(-1)
    cells = occupied.index_fill_(0, voxels, True).nonzero()[:, 0]
    index = torch.zeros(shape, dtype=torch.int32, device=keys.device)
    index.view(-1).index_copy_(0, cells, torch.arange(1, len(cells) + 1, dtype=torch.int32, device=keys.device))
    slots = (index.view(-1).index_select(0, voxels) - 1) * EVENT_INPUTS + (keys & 7)
    return index, cells, torch.bincount(slots, minlength=len(cells) * EVENT_INPUTS).view(-1, EVENT_INPUTS)


def _patches(frames: list[np.ndarray], size: tuple[int, int], device: torch.device) -> Tensor:
    if not frames:
        return torch.empty((0, *size, FRAME_INPUTS), dtype=torch.uint8, device=device)
    images = [torch.from_numpy(np.atleast_3d(frame).copy()).to(device).expand(-1, -1, 3) for frame in frames]
    height, width = frames[0].shape[:2]
    padded = F.pad(torch.stack(images), (0, 0, 0, -width % PATCH, 0, -height % PATCH))
    return padded.view(-1, size[0], PATCH, size[1], PATCH * 3).transpose(2, 3).reshape(-1, *size, FRAME_INPUTS)
