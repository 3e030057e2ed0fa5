"""Small layers whose batch norm can be folded away for inference."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from acgr.ops.changed import TrackedConv, worth_tracking

FEW_NODES = 400


def node_product(nodes: Tensor, matrix: Tensor) -> Tensor:
    """`nodes @ matrix`. A CPU compiles a bfloat16 kernel for each new number of rows, which dwarfs a small product."""
    if nodes.is_cpu and nodes.dtype == torch.bfloat16 and len(nodes) < FEW_NODES:
        return (nodes.float() @ matrix.float()).bfloat16()
    return nodes @ matrix


class Norm(nn.modules.batchnorm._BatchNorm):
    """Batch norm over nodes (N, C) or maps (B, C, H, W). One value has no statistics, so it uses the running ones."""

    def forward(self, features: Tensor) -> Tensor:
        if features.numel() <= self.num_features:
            return F.batch_norm(features, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        return super().forward(features)

    def _check_input_dim(self, input: Tensor) -> None:
        pass


class Streamed(nn.Module):
    """A module that may have faster forms for inference."""

    def fuse(self) -> None:
        """Take the form for frozen weights."""

    def ready_for_cpu(self) -> None:
        """Take the form for a stream on a CPU, once frozen. From then on the module serves one stream."""

    def ready_for_gpu(self) -> None:
        """The same for a stream on CUDA."""


class Normalised(Streamed):
    """A linear map followed by batch norm and an activation."""

    norm: nn.Module

    def norm_of_nodes(self, planes: Tensor, occupied: Tensor | None) -> Tensor:
        """Normalise (B, h, w, C) planes. Only the `occupied` cells, (B, h, w, 1), make a batch's statistics."""
        rows = planes.flatten(0, 2)
        if occupied is None or not self.norm.training:
            return self.norm(rows).view_as(planes)
        nodes = occupied.flatten().nonzero()[:, 0]
        return rows.index_copy(0, nodes, self.norm(rows.index_select(0, nodes))).view_as(planes)

    def fold(self, dtype: torch.dtype) -> None:
        """Move the batch norm into the linear map, for good, ahead of inference in `dtype`."""
        norm = self.norm
        assert isinstance(norm, Norm)
        assert norm.running_mean is not None
        assert norm.running_var is not None
        scale = norm.weight.float() * (norm.running_var.float() + norm.eps).rsqrt()
        self._absorb(scale, nn.Parameter((norm.bias - norm.running_mean * scale).to(dtype)))
        self.norm = nn.Identity().eval()

    def _absorb(self, scale: Tensor, bias: nn.Parameter) -> None:
        raise NotImplementedError


class Embedding(Normalised):
    """A convolution whose kernel and stride are one patch or voxel, which is a linear map of each node's inputs."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.norm = Norm(outputs)

    def forward(self, nodes: Tensor) -> Tensor:
        out = node_product(nodes, self.linear.weight.T)
        return self.norm(out if self.linear.bias is None else out.add_(self.linear.bias)).relu_()

    def _absorb(self, scale: Tensor, bias: nn.Parameter) -> None:
        self.linear.weight.mul_(scale[:, None])
        self.linear.bias = bias


def two_columns(maps: Tensor) -> Tensor:
    """Pad a single column ahead of a strided convolution, whose output stays the same.

    On one column, PyTorch 2.14 leaves part of the weights' bfloat16 gradient unwritten on a CPU.
    """
    return F.pad(maps, (0, 1)) if maps.shape[-1] == 1 else maps


class ConvBlock(Normalised):
    """A map's sides become ceil(side / stride)."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        side: int = 3,
        stride: int = 1,
        activation: Callable[[Tensor], Tensor] | None = torch.relu_,
    ) -> None:
        super().__init__()
        # The gradient of a narrow, strided 1x1 convolution crashes PyTorch 2.14 on a CPU, so its input is thinned.
        self.thinning, stride = (stride, 1) if side == 1 else (1, stride)
        self.conv = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
        self.norm, self.activation = Norm(outputs), activation
        self.tracked: TrackedConv | None = None

    def forward(self, maps: Tensor) -> Tensor:
        if self.thinning > 1:
            maps = maps[..., :: self.thinning, :: self.thinning]
        if self.tracked is None:
            maps = self.norm(self.conv(two_columns(maps) if self.conv.stride[1] > 1 else maps))
        elif self.activation is torch.relu_:
            return self.tracked(maps)
        else:
            maps = self.tracked(maps)
        return self.activation(maps) if self.activation else maps

    def _absorb(self, scale: Tensor, bias: nn.Parameter) -> None:
        self.conv.weight.data = self.conv.weight.mul_(scale[:, None, None, None]).to(memory_format=torch.channels_last)
        self.conv.bias = bias

    def ready_for_cpu(self) -> None:
        if worth_tracking(self.conv.weight):
            relu = self.activation is torch.relu_
            self.tracked = TrackedConv(self.conv.weight, self.conv.bias, self.conv.stride[0], relu)


def enlarge(maps: Tensor, factor: int, size: tuple[int, ...]) -> Tensor:
    """Repeat each cell over those that were pooled into it. Resizing to `size` would shift cells at odd sizes."""
    return F.interpolate(maps, scale_factor=factor)[..., : size[-2], : size[-1]]
