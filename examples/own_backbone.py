"""ACGR in front of your own backbone, trained in a plain PyTorch loop to mark where the road users are."""

import argparse

import numpy as np
import torch
from torch import nn

import acgr
from acgr.simulation import street_scene

WIDTH, HEIGHT, STRIDE = 96, 64, 8

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--scenes", type=int, default=30)
args = parser.parse_args()


def covered_cells(scene: acgr.Recording, t: int) -> torch.Tensor:
    cells = torch.zeros(1, HEIGHT // STRIDE, WIDTH // STRIDE)
    for left, top, right, bottom in (scene.labels.at(t).boxes / STRIDE).round().astype(int):
        cells[0, top:bottom, left:right] = 1
    return cells


torch.manual_seed(0)
rng = np.random.default_rng(0)
unseen, *scenes = (street_scene(seed, WIDTH, HEIGHT) for seed in range(args.scenes + 1))

encoder = acgr.ACGR(stages=[2])  # one map of stride 8
backbone = nn.Sequential(nn.Conv2d(encoder.channels[0], 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 1, 1))
optimiser = torch.optim.AdamW([*encoder.parameters(), *backbone.parameters()], lr=2e-3)

for step in range(1, args.steps + 1):
    # Any instant will do, at a frame or between two.
    batch = [(scenes[rng.integers(len(scenes))], int(rng.integers(50_000, 300_000))) for _ in range(4)]
    (features,) = encoder([encoder.window(scene, t) for scene, t in batch])
    truth = torch.stack([covered_cells(scene, t) for scene, t in batch])
    loss = nn.functional.binary_cross_entropy_with_logits(backbone(features), truth)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if step == 1 or step % 10 == 0:
        print(f"step {step}: loss {loss.item():.3f}")

# A stream takes the input as it comes, and hands the same maps to the backbone.
stream = encoder.stream(WIDTH, HEIGHT)
stream.add_frame(unseen.frame(0), unseen.frame_times[0])
stream.add_events(unseen.events(0, 90_000))
(features,) = stream.predict(90_000)
found, truth = backbone(features) > 0, covered_cells(unseen, 90_000) > 0
print(f"IoU on an unseen scene, 40 ms after its frame: {(found & truth).sum() / (found | truth).sum():.2f}")
