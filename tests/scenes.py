"""Random input and comparisons shared by the tests."""

import numpy as np
import torch

from acgr import EncoderConfig
from acgr.recordings import EVENT_DTYPE, ArrayRecording

NARROW = (8, 8, 8)


def random_events(rng, count, width, height, start, stop):
    events = np.zeros(count, EVENT_DTYPE)
    events["t"] = np.sort(rng.integers(start, stop, count))
    events["x"], events["y"] = rng.integers(width, size=count), rng.integers(height, size=count)
    events["p"] = rng.integers(2, size=count)
    return events


def random_recording(
    seed=0, width=21, height=15, events=600, frame_times=(30_000, 80_000), span=(0, 140_000), grey=False
):
    rng = np.random.default_rng(seed)
    frames = rng.integers(256, size=(len(frame_times), height, width, *([] if grey else [3])), dtype=np.uint8)
    return ArrayRecording(random_events(rng, events, width, height, *span), width, height, frames, frame_times)


def narrow(**changes):
    return EncoderConfig(**{"channels": NARROW, **changes})


def as_if_trained(module, seed=0):
    """Give gains and batch norms values that differ per channel, so that a mix-up changes the result."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if name.endswith(("gain", "norm.weight", "running_var")):
                tensor.uniform_(0.5, 1.5, generator=generator)
            elif name.endswith(("norm.bias", "running_mean")):
                tensor.uniform_(-0.2, 0.3, generator=generator)
    return module.eval()


def relative_error(found, expected):
    assert found.shape == expected.shape
    return float((found.detach().double() - expected.detach()).norm() / expected.detach().norm().clamp(min=1e-12))
