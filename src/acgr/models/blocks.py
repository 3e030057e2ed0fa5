"""Small layers whose batch norm can be folded away for inference."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class NodeNorm(nn.BatchNorm1d):
    """Batch norm over (nodes, channels). Fewer than two nodes have no statistics, so they use the running ones."""

    def forward(self, nodes: Tensor) -> Tensor:
        if len(nodes) < 2:
            return F.batch_norm(nodes, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        return super().forward(nodes)


class Normalised(nn.Module):
    """A linear map followed by batch norm and ReLU."""

    norm: nn.Module

    def fold(self, dtype: torch.dtype) -> None:
        """Move the batch norm into the linear map, for good, ahead of inference in `dtype`."""
        norm = self.norm
        assert isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d)
        assert norm.running_mean is not None
        assert norm.running_var is not None
        scale = norm.weight.double() * (norm.running_var.double() + norm.eps).rsqrt()
        self._absorb(scale, nn.Parameter((norm.bias - norm.running_mean * scale).to(dtype)))
        self.norm = nn.Identity()

    def _absorb(self, scale: Tensor, bias: nn.Parameter) -> None:
        raise NotImplementedError


class Embedding(Normalised):
    """A convolution whose kernel and stride are one patch or voxel, which is a linear map of each node's inputs."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.norm = NodeNorm(outputs)

    def forward(self, nodes: Tensor) -> Tensor:
        return self.norm(self.linear(nodes)).relu_()

    def _absorb(self, scale: Tensor, bias: nn.Parameter) -> None:
        self.linear.weight.mul_(scale[:, None])
        self.linear.bias = bias


class ConvBlock(Normalised):
    def __init__(self, inputs: int, outputs: int, side: int = 3) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, side, padding=side // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        return self.norm(self.conv(maps)).relu_()

    def _absorb(self, scale: Tensor, bias: nn.Parameter) -> None:
        self.conv.weight.data = self.conv.weight.mul_(scale[:, None, None, None]).to(memory_format=torch.channels_last)
        self.conv.bias = bias


def enlarge(maps: Tensor, factor: int, size: tuple[int, ...]) -> Tensor:
    """Repeat each cell over those that were pooled into it. Resizing to `size` would shift cells at odd sizes."""
    return F.interpolate(maps, scale_factor=factor)[..., : size[-2], : size[-1]]
