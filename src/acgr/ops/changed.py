"""A convolution that remembers its last input, and computes again only the cells that a change can reach."""

from functools import cached_property

import numpy as np
import torch
from numba import types, uint64
from torch import Tensor

from acgr.compiled import compiled
from acgr.ops.gathering import as_bits
from acgr.ops.product import FEW_PRODUCTS, Product, activation

MAX_SHARE = 0.45
"""With more of the cells changed, all are computed: gathered cells cost about twice as much each."""
PATIENCE, LONGEST_REST = 2, 16
"""When that happens more often in a row than this, changes are not looked for in the next calls."""


class TrackedConv:
    """Equals `conv2d` with a padding of half the side, on a CPU, for one thread and without gradients.

    It takes (1, C, h, w) maps of one size. Its weights are kept in oneDNN's layout, not reordered in every call.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, stride: int = 1, relu: bool = False) -> None:
        self._weight, self._bias = weight, weight.new_zeros(len(weight)) if bias is None else bias
        self._side, self._stride, self._relu, self._dtype = weight.shape[-1], stride, relu, weight.dtype
        self._geometry = ([self._side // 2] * 2, [stride] * 2, [1, 1], 1)
        self._shape: torch.Size | None = None

    def _prepare(self, shape: torch.Size) -> None:
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        self._misses = self._rest = 0
        self._packed = torch.ops.mkldnn._reorder_convolution_weight(self._weight.contiguous(), *self._geometry, shape)
        self._size = (-(-shape[2] // self._stride), -(-shape[3] // self._stride))
        self._cells = self._size[0] * self._size[1]
        self._small, self._shape = self._cells * self._weight.numel() <= FEW_PRODUCTS, shape

    @cached_property
    def _product(self) -> Product:
        return Product(self._weight.permute(0, 2, 3, 1).flatten(1), self._bias)

    def __call__(self, maps: Tensor) -> Tensor:
        if maps.shape != self._shape:
            self._prepare(maps.shape)
        if self._rest:
            self._rest -= 1
            return self._whole(maps)
        plane = _plane(maps)
        if self._small and self._side == self._stride == 1:
            return self._maps(self._product.of_few(plane.reshape(self._cells, -1), self._relu))
        # If this call is interrupted, the next one starts afresh.
        last, self._last = self._last, None
        if last is None:
            seen, missed = plane.copy(), True
        else:
            seen, rows = last
            cells = _take_changes(plane.view(np.uint8), seen.view(np.uint8), self._side, self._stride)
            missed = len(cells) > MAX_SHARE * len(rows) and not self._small
            self._misses = self._misses + 1 if missed else 0
            if self._misses > PATIENCE:
                self._rest = min(self._misses, LONGEST_REST)
                return self._whole(maps)
        if missed:
            rows = _plane(self._whole(maps)).reshape(self._cells, -1)
        else:
            self._update(rows, seen, cells)
        self._last = seen, rows
        # The caller may change its copy in place.
        return self._maps(rows.copy())

    def _whole(self, maps: Tensor) -> Tensor:
        maps = maps.contiguous(memory_format=torch.channels_last)
        convolve = torch.ops.mkldnn._convolution_pointwise.default
        return convolve(maps, self._packed, self._bias, *self._geometry, activation(self._relu), [], "")

    def _update(self, rows: np.ndarray, plane: np.ndarray, cells: np.ndarray) -> None:
        product = self._product
        for start in range(0, len(cells), len(product.rows)):
            chunk = cells[start : start + len(product.rows)]
            _gather(plane.view(np.uint8), chunk, self._side, self._stride, product.rows.view(np.uint8))
            rows[chunk] = product(len(chunk), self._relu)

    def _maps(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(rows.reshape(1, *self._size, -1).transpose(0, 3, 1, 2)).view(self._dtype)


def _plane(maps: Tensor) -> np.ndarray:
    return np.ascontiguousarray(as_bits(maps).squeeze(0).transpose(1, 2, 0))


_INT, _PLANE = types.int64, types.uint8[:, :, ::1]


@compiled(_INT[::1](_PLANE, _PLANE, _INT, _INT))
def _take_changes(plane: np.ndarray, last: np.ndarray, side: int, stride: int) -> np.ndarray:
    """Bring `last` up to `plane`, both (h, w, bytes), and list the output cells that read a cell which differed."""
    height, width, size = plane.shape
    new, old, radius = plane.ravel(), last.ravel(), side // 2
    reached = np.zeros((-(-height // stride), -(-width // stride)), np.bool_)
    for y in range(height):
        for x in range(width):
            start, difference = uint64((y * width + x) * size), np.uint8(0)
            for step in range(np.uint64(size)):
                difference = np.uint8(difference | (new[start + step] ^ old[start + step]))
                old[start + step] = new[start + step]
            if difference:
                for row in range(max(-((radius - y) // stride), 0), min((y + radius) // stride + 1, len(reached))):
                    first, stop = max(-((radius - x) // stride), 0), min((x + radius) // stride + 1, reached.shape[1])
                    for column in range(first, stop):
                        reached[row, column] = True
    return np.flatnonzero(reached)


@compiled((_PLANE, _INT[::1], _INT, _INT, types.uint8[:, ::1]))
def _gather(plane: np.ndarray, cells: np.ndarray, side: int, stride: int, windows: np.ndarray) -> None:
    """Copy the window of each output cell into a row, with zeros outside the plane."""
    height, width, size = plane.shape
    source, target = plane.ravel(), windows.ravel()
    for number, cell in enumerate(cells):
        row, column = divmod(cell, -(-width // stride))
        top, left = row * stride - side // 2, column * stride - side // 2
        first, stop = max(left, 0), min(left + side, width)
        if stop - first < side or top < 0 or top + side > height:
            windows[number] = 0
        for y in range(max(top, 0), min(top + side, height)):
            start = uint64((y * width + first) * size)
            place = uint64(((number * side + y - top) * side + first - left) * size)
            for step in range(np.uint64((stop - first) * size)):
                target[place + step] = source[start + step]
