"""The optimiser and its schedule."""

import torch
from torch import Tensor, nn

from acgr.ops import SplineConv
from acgr.training.recipe import Recipe

MIN_MATRIX_SIDE = 16
FINAL_RATE = 0.02


class Optimiser:
    """Muon on the hidden convolutions and AdamW on the rest, at one learning rate."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self._recipe = recipe
        # Muon takes matrices only, so it is given 2-D views that share the convolutions' memory.
        self._matrices: dict[Tensor, Tensor] = {}
        for module in network.modules():
            if isinstance(module, SplineConv | nn.Conv2d) and module.weight.requires_grad:
                matrix = module.weight.detach().flatten(*((0, 1) if isinstance(module, SplineConv) else (1, 3)))
                if min(matrix.shape) >= MIN_MATRIX_SIDE:
                    self._matrices[module.weight] = matrix
        others = [each for each in network.parameters() if each.requires_grad and each not in self._matrices]
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0, fused=True)
        ]
        if self._matrices:
            matrices = list(self._matrices.values())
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
            part.param_groups[0]["lr"] = self.learning_rate(step)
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
