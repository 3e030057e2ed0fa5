"""Hand-made pictures of events: the count image, the voxel grid and the time surface."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor


class PixelEvents(NamedTuple):
    """Events in time order, as int64 tensors."""

    times: Tensor
    pixels: Tensor
    """Each event's place in the flattened picture."""
    polarities: Tensor

    @classmethod
    def of(cls, events: np.ndarray, width: int, origin: int, device: torch.device) -> Self:
        """With times counted from `origin`."""
        columns = [events["t"] - origin, events["y"].astype(np.int64) * width + events["x"], events["p"]]
        return cls(*torch.from_numpy(np.stack(columns)).to(device))

    def since(self, start: int) -> "PixelEvents":
        first = int(torch.searchsorted(self.times, start))
        return PixelEvents(*(column[first:] for column in self))

    def followed_by(self, later: Self) -> "PixelEvents":
        return PixelEvents(*map(torch.cat, zip(self, later, strict=True)))


def count_image(events: PixelEvents, size: tuple[int, int]) -> Tensor:
    """(H, W, 2): the events of each pixel and polarity."""
    return torch.bincount(events.pixels * 2 + events.polarities, minlength=size[0] * size[1] * 2).view(*size, 2).float()


def voxel_grid(events: PixelEvents, size: tuple[int, int], bins: int, start: int, stop: int) -> Tensor:
    """(H, W, bins), after Zhu et al. (CVPR 2019): each event's sign, shared between the two bins nearest in time.

    The first bin lies at `start` and the last at `stop`, and all the events between them.
    """
    place = (events.times - start) * ((bins - 1) / (stop - start))
    lower = place.long()
    signs, share, first = events.polarities * 2 - 1, place - lower, events.pixels * bins
    grid = place.new_zeros(size[0] * size[1] * bins).index_add_(0, first + lower, signs * (1 - share))
    return grid.index_add_(0, first + (lower + 1).clamp(max=bins - 1), signs * share).view(*size, bins)


def time_surface(events: PixelEvents, size: tuple[int, int], now: int, decay: float) -> Tensor:
    """(H, W, 2): exp(-age / decay) of the newest event of each pixel and polarity, or 0."""
    values = ((events.times - now) / decay).exp()
    surface = values.new_zeros(size[0] * size[1] * 2)
    return surface.scatter_reduce_(0, events.pixels * 2 + events.polarities, values, "amax").view(*size, 2)
