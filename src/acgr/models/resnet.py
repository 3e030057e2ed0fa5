"""torchvision's ResNet-18 and ResNet-50, cut to the stages that are needed, with batch norm that can be folded."""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from acgr.errors import InputError
from acgr.models.blocks import ConvBlock

LAYOUTS = {18: ("BasicBlock", (2, 2, 2, 2)), 50: ("Bottleneck", (3, 4, 6, 3))}
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_TORCHVISION_NAMES = {
    r"^stem\.": "conv1.",
    r"^layers\.": "",
    r"(conv\d)\.conv": r"\1",
    r"conv(\d)\.norm": r"bn\1",
    r"downsample\.conv": "downsample.0",
    r"downsample\.norm": "downsample.1",
}


class ResNet(nn.Module):
    """Returns the map of stride 2 and one per stage, with `channels` and `strides`.

    Args:
        depth: 18 or 50.
        stages: How many of the four residual stages to keep.
        stem: With it, the input is (B, 3, H, W) RGB in [0, 1]. Without, it is a map of `width` channels at stride 2.
        width: The stem's channels, which scale all others. ImageNet weights need 64.
    """

    def __init__(self, depth: int, stages: int = 4, stem: bool = True, width: int = 64) -> None:
        super().__init__()
        if depth not in LAYOUTS:
            raise InputError(f"a ResNet has 18 or 50 layers, got {depth}")
        name, counts = LAYOUTS[depth]
        # torchvision takes as long to import as PyTorch, and most models do without it.
        kind = getattr(import_module("torchvision.models.resnet"), name)
        self.depth = depth
        self.channels = (width, *(width * 2**stage * kind.expansion for stage in range(stages)))
        self.strides = tuple(2 ** (stage + 1) for stage in range(stages + 1))
        self.stem = ConvBlock(3, width, 7, stride=2) if stem else None
        self.layers = nn.ModuleDict()
        for stage in range(stages):
            inputs, outputs = self.channels[stage : stage + 2]
            rest = (_block(kind, outputs, outputs, 1) for _ in range(1, counts[stage]))
            self.layers[f"layer{stage + 1}"] = nn.Sequential(_block(kind, inputs, outputs, 2 if stage else 1), *rest)
        self.mean: Tensor
        self.deviation: Tensor
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN)[:, None, None], persistent=False)
        self.register_buffer("deviation", torch.tensor(IMAGENET_DEVIATION)[:, None, None], persistent=False)

    def forward(self, inputs: Tensor) -> list[Tensor]:
        maps = [self.stem((inputs - self.mean) / self.deviation) if self.stem else inputs]
        for stage, layer in enumerate(self.layers.values()):
            maps.append(layer(maps[-1] if stage else F.max_pool2d(maps[-1], 3, 2, padding=1)))
        return maps


def _block(kind: Any, inputs: int, outputs: int, stride: int) -> nn.Module:
    shortcut = ConvBlock(inputs, outputs, 1, stride, None) if stride > 1 or inputs != outputs else None
    block = kind(inputs, outputs // kind.expansion, stride, shortcut, norm_layer=nn.Identity)
    for name, conv in list(block.named_children()):
        if isinstance(conv, nn.Conv2d):
            setattr(
                block, name, ConvBlock(conv.in_channels, conv.out_channels, conv.kernel_size[0], conv.stride[0], None)
            )
    return block


def start_from_imagenet(model: nn.Module, source: str) -> None:
    """Set every ResNet in `model` from a safetensors file in torchvision's layout, or from a Hugging Face name."""
    resnets = [module for module in model.modules() if isinstance(module, ResNet)]
    if not resnets:
        raise InputError(f"imagenet {source}: the model has no ResNet")
    try:
        stored = load_file(_weights_file(source))
    except (SafetensorError, OSError, ValueError) as error:
        raise InputError(f"imagenet {source}: cannot be read: {' '.join(str(error).split())[:200]}") from None
    for resnet in resnets:
        for name, tensor in resnet.state_dict().items():
            for ours, theirs in _TORCHVISION_NAMES.items():
                name = re.sub(ours, theirs, name)
            if not tensor.is_floating_point():
                continue
            if name not in stored or stored[name].shape != tensor.shape:
                raise InputError(
                    f"imagenet {source}: has no {name} of shape {list(tensor.shape)} for ResNet-{resnet.depth}"
                )
            tensor.copy_(stored[name])


def _weights_file(source: str) -> str:
    if Path(source).is_file() or source.endswith(".safetensors"):
        return source
    from huggingface_hub import hf_hub_download

    return hf_hub_download(source, "model.safetensors")
