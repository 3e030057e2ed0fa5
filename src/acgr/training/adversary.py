"""The paper's second phase (Eq. 12): a discriminator behind a gradient reversal layer."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from acgr.training.recipe import Adversary

MAX_NODES = 2048


def reversal_weight(settings: Adversary, progress: float) -> float | None:
    """Ganin and Lempitsky's ramp over the second phase; None during the first."""
    if not settings.weight or progress < settings.start:
        return None
    return settings.weight * math.tanh(5 * (progress - settings.start) / (1 - settings.start))


def reverse_gradient(features: Tensor, weight: float) -> Tensor:
    return features.detach() + weight * (features.detach() - features)


class Discriminator(nn.Module):
    """Tells frame nodes from event nodes by their features."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(channels, 2 * channels), nn.ReLU(), nn.Linear(2 * channels, 1))

    def forward(self, frames: Tensor, events: Tensor, weight: float) -> tuple[Tensor, Tensor]:
        """The loss and the accuracy. Both kinds count equally, however many nodes each has, so chance is 0.5."""
        margins = [
            sign * self.layers(reverse_gradient(nodes[:: len(nodes) // MAX_NODES + 1], weight)).float()
            for sign, nodes in ((1, frames.flatten(0, -2)), (-1, events))
        ]
        loss = torch.stack([F.softplus(-margin).mean() for margin in margins]).mean()
        return loss, torch.stack([(margin > 0).float().mean() for margin in margins]).mean()
