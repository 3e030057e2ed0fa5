"""Gathered rows times a fixed matrix, on a CPU. A call of oneDNN costs as much as a few million products."""

import numpy as np
import torch
from numba import types, uint32
from torch import Tensor

from acgr.compiled import compiled
from acgr.ops.chunked import chunk_rows, padded_rows
from acgr.ops.gathering import BITS, DTYPES, as_bits

FEW_PRODUCTS = 3_000_000
OUTPUT_MULTIPLE = 4


def has_onednn(weight: Tensor) -> bool:
    if not (weight.is_cpu and weight.dtype in DTYPES and torch.backends.mkldnn.is_available()):
        return False
    return weight.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()


class Product:
    """`rows @ matrix.T + bias`, for one thread. The caller fills `rows`, which are bits in the matrix's precision."""

    def __init__(self, matrix: Tensor, bias: Tensor) -> None:
        self._packed, self._bias = torch.ops.mkldnn._reorder_linear_weight(matrix.contiguous(), 256), bias
        self._rows = matrix.new_empty(chunk_rows(matrix.shape[1], matrix), matrix.shape[1])
        self.rows = as_bits(self._rows)
        self._few_rows = FEW_PRODUCTS // matrix.numel()
        padded = np.pad(matrix.float().numpy(), ((0, -len(matrix) % OUTPUT_MULTIPLE), (0, 0)))
        self._floats = np.ascontiguousarray(padded), bias.float().numpy()

    def __call__(self, count: int, relu: bool) -> np.ndarray:
        """The bits of the first `count` rows' results."""
        if count <= self._few_rows:
            return self.of_few(self.rows[:count], relu)
        rows = self._rows[: padded_rows(count)]
        out = torch.ops.mkldnn._linear_pointwise.default(rows, self._packed, self._bias, activation(relu), [], "")
        return as_bits(out)[:count]

    def of_few(self, rows: np.ndarray, relu: bool) -> np.ndarray:
        return _multiply(rows, *self._floats, relu)


def activation(relu: bool) -> str:
    return "relu" if relu else "none"


@compiled(
    [(each.dtype[:, ::1], types.float32[:, ::1], types.float32[::1], types.boolean) for each in BITS],
    fastmath={"reassoc", "contract"},
)
def _multiply(rows: np.ndarray, matrix: np.ndarray, bias: np.ndarray, relu: bool) -> np.ndarray:
    """Two rows by four outputs at a time, so that each value that is loaded is used more than once."""
    count, size = rows.shape
    out = np.empty((count, len(bias)), rows.dtype)
    pair, sums = np.zeros((2, size), np.float32), np.empty((2, len(matrix)), np.float32)
    pair_bits, sum_bits, shift = pair.view(np.uint32), sums.view(np.uint32), uint32(32 - 8 * rows.itemsize)
    for first in range(0, count, 2):
        for row in range(min(2, count - first)):
            for step in range(size):
                pair_bits[row, step] = uint32(rows[uint32(first + row), step]) << shift
        for column in range(0, len(matrix), OUTPUT_MULTIPLE):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = np.float32(0)
            for step in range(size):
                a, b = pair[0, step], pair[1, step]
                w0, w1 = matrix[column, step], matrix[column + 1, step]
                w2, w3 = matrix[column + 2, step], matrix[column + 3, step]
                a0, a1, a2, a3 = a0 + a * w0, a1 + a * w1, a2 + a * w2, a3 + a * w3
                b0, b1, b2, b3 = b0 + b * w0, b1 + b * w1, b2 + b * w2, b3 + b * w3
            sums[0, column], sums[0, column + 1], sums[0, column + 2], sums[0, column + 3] = a0, a1, a2, a3
            sums[1, column], sums[1, column + 1], sums[1, column + 2], sums[1, column + 3] = b0, b1, b2, b3
        for row in range(min(2, count - first)):
            for column in range(len(bias)):
                total = sums[row, column] + bias[column]
                sums[row, column] = np.float32(0) if relu and total <= 0 else total
            for column in range(len(bias)):
                out[first + row, column] = uint32(sum_bits[row, column] + uint32((1 << shift) >> 1)) >> shift
    return out
