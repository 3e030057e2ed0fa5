import evio
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import random_events

from acgr.models.front_ends.representations import PixelEvents, count_image, time_surface, voxel_grid

WIDTH, HEIGHT = 7, 5
ORIGIN = 1_700_000_000_000_000


def sample(seed, count):
    events = random_events(np.random.default_rng(seed), count, WIDTH, HEIGHT, ORIGIN - 30_000, ORIGIN + 20_000)
    ours = PixelEvents.of(events, WIDTH, ORIGIN, torch.device("cpu"))
    return ours, evio.from_arrays(x=events["x"], y=events["y"], t=events["t"] - events["t"][0], p=events["p"])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000), count=st.integers(5, 400), bins=st.integers(1, 10))
def test_voxel_grid_agrees_with_evio(seed, count, bins):
    ours, theirs = sample(seed, count)
    grid = voxel_grid(ours, (HEIGHT, WIDTH), bins, int(ours.times[0]), int(ours.times[-1]))
    np.testing.assert_allclose(grid.permute(2, 0, 1), evio.voxel_grid(theirs, bins, (WIDTH, HEIGHT)), atol=1e-5)


@pytest.mark.parametrize("count", [1, 40, 400])
def test_time_surface_agrees_with_evio(count):
    ours, theirs = sample(0, count)
    surface = time_surface(ours, (HEIGHT, WIDTH), int(ours.times[-1]), 9000)
    np.testing.assert_allclose(surface.permute(2, 0, 1), evio.time_surface(theirs, 9000, (WIDTH, HEIGHT)), atol=1e-6)


def test_count_image_since_an_instant_counts_that_instant_too():
    events = random_events(np.random.default_rng(0), 300, WIDTH, HEIGHT, 0, 10)
    expected = np.zeros((HEIGHT, WIDTH, 2))
    for event in events[events["t"] >= 6]:
        expected[event["y"], event["x"], event["p"]] += 1
    recent = PixelEvents.of(events, WIDTH, 6, torch.device("cpu")).since(0)
    np.testing.assert_array_equal(count_image(recent, (HEIGHT, WIDTH)), expected)
