"""The optimiser and its schedule."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from acgr.models.backends.attention import Locator, Projection
from acgr.models.resnet import ResNet
from acgr.ops import SplineConv
from acgr.training.recipe import Recipe

MIN_MATRIX_SIDE = 16
FINAL_RATE = 0.02
SLOW_RATE = 0.1


class Optimiser:
    """Muon on the hidden convolutions and projections, and AdamW on the rest.

    ResNets that start from ImageNet, and the layers that place an attention's samples, learn at a tenth of the rate.
    """

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self._recipe = recipe
        # Muon takes matrices only, so it is given 2-D views that share the convolutions' memory.
        self._matrices: dict[Tensor, Tensor] = {}
        slow: set[Tensor] = set()
        for module in network.modules():
            if isinstance(module, Locator) or (recipe.imagenet and isinstance(module, ResNet)):
                slow.update(module.parameters())
            if isinstance(module, SplineConv | nn.Conv2d | Projection) and module.weight.requires_grad:
                matrix = module.weight.detach().flatten(*((0, 1) if isinstance(module, SplineConv) else (1, -1)))
                if min(matrix.shape) >= MIN_MATRIX_SIDE:
                    self._matrices[module.weight] = matrix

        def groups(parameters: Iterable[Tensor]) -> list[dict[str, Any]]:
            by_rate = defaultdict(list)
            for each in parameters:
                by_rate[SLOW_RATE if each in slow else 1].append(self._matrices.get(each, each))
            return [{"params": members, "share": share} for share, members in by_rate.items()]

        others = [each for each in network.parameters() if each.requires_grad and each not in self._matrices]
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups(others), betas=(0.9, 0.99), weight_decay=0, fused=True)
        ]
        if self._matrices:
            matrices = groups(self._matrices)
            self.parts.append(
                torch.optim.Muon(
                    matrices, weight_decay=recipe.weight_decay, momentum=0.9, adjust_lr_fn="match_rms_adamw"
                )
            )

    def learning_rate(self, step: int) -> float:
        warmup = (step + 1) / max(self._recipe.warmup * self._recipe.steps, 1)
        return self._recipe.learning_rate * min(warmup, 1 - (1 - FINAL_RATE) * step / self._recipe.steps)

    def step(self, step: int) -> None:
        for weight, matrix in self._matrices.items():
            matrix.grad = None if weight.grad is None else weight.grad.reshape_as(matrix)
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = group["share"] * self.learning_rate(step)
            part.step()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{number}.{parameter}.{name}": value
            for number, part in enumerate(self.parts)
            for parameter, values in part.state_dict()["state"].items()
            for name, value in values.items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        stored = [part.state_dict() for part in self.parts]
        for key, value in state.items():
            number, parameter, name = key.split(".")
            stored[int(number)]["state"].setdefault(int(parameter), {})[name] = value
        for part, values in zip(self.parts, stored, strict=True):
            part.load_state_dict(values)
