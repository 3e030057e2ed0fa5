import numpy as np
import pytest
import torch
from gpu import needs_gpu
from hypothesis import given
from hypothesis import strategies as st

from acgr.simulation import Sensors
from acgr.simulation.event_sensor import DARK_LEVEL, EventSensor


def image(log_intensity):
    grey = np.exp(log_intensity) - DARK_LEVEL
    return torch.tensor(np.repeat(grey[..., None], 3, -1), dtype=torch.float32)


def watch(levels, step, seed=0, device="cpu", **fields):
    sensors = Sensors(**{"mismatch": 0, "refractory_us": 0, "noise_rate": 0} | fields)
    sensor = EventSensor(image(levels[0]).to(device), 0, sensors, np.random.default_rng(seed))
    return sensor, [sensor.advance(image(level).to(device), step * (i + 1)) for i, level in enumerate(levels[1:])]


def random_levels(seed, shape=(8, 5, 7)):
    return np.random.default_rng(seed).uniform(-4, 0, shape)


@given(st.integers(0, 999), st.floats(0.05, 1), st.floats(0.05, 1), st.sampled_from([0, 0.3]))
def test_events_integrate_back_to_the_log_intensity_within_one_threshold(seed, on, off, mismatch):
    levels = random_levels(seed)
    sensor, chunks = watch(levels, 10_000, threshold_on=on, threshold_off=off, mismatch=mismatch)
    up, down = sensor.thresholds.numpy().reshape(2, 5, 7) if mismatch else np.full((2, 5, 7), [[[on]], [[off]]])
    rebuilt = levels[0].copy()
    for level, events in zip(levels[1:], chunks, strict=True):
        where = events["y"], events["x"]
        np.add.at(rebuilt, where, np.where(events["p"], up[where], -down[where]))
        assert (level - rebuilt < up + 1e-4).all()
        assert (rebuilt - level < down + 1e-4).all()


def one_pixel_by_the_microsecond(levels, step, threshold, refractory):
    reference, ready, events = levels[0], 0, []
    for t in range(step * (len(levels) - 1)):
        change = np.interp((t + 1) / step, range(len(levels)), levels) - reference
        if abs(change) >= threshold and t >= ready:
            reference, ready = reference + np.sign(change) * threshold, t + refractory
            events.append((t, change > 0))
    return np.array(events)


@pytest.mark.parametrize("refractory", [0, 60, 350])
def test_timestamps_agree_with_a_pixel_stepped_through_time(refractory):
    levels = np.array([-4.0, -3.87, -0.52, -0.41, -0.35, -0.33, -0.31, -1.6, -3.3, -3.4, -3.45])
    expected = one_pixel_by_the_microsecond(levels, 1000, 0.3, refractory)
    chunks = watch(levels[:, None, None], 1000, threshold_on=0.3, threshold_off=0.3, refractory_us=refractory)[1]
    events = np.concatenate(chunks)
    assert len(expected) > 15
    np.testing.assert_array_equal(events["p"], expected[:, 1])
    np.testing.assert_allclose(events["t"], expected[:, 0], atol=2)


@given(st.integers(0, 999), st.integers(1, 3000), st.integers(1, 2000))
def test_events_are_ordered_inside_their_span_and_a_refractory_period_apart(seed, step, refractory):
    chunks = watch(random_levels(seed), step, refractory_us=refractory, threshold_on=0.1, mismatch=0.2)[1]
    for index, events in enumerate(chunks):
        assert (events["t"] // step == index).all()
    events = np.concatenate(chunks)
    assert (np.diff(events["t"]) >= 0).all()
    by_pixel = np.sort(events, order=["y", "x", "t"])
    same = (np.diff(by_pixel["x"]) == 0) & (np.diff(by_pixel["y"]) == 0)
    assert (np.diff(by_pixel["t"])[same] >= refractory).all()


def test_mismatch_spreads_the_thresholds():
    ramp = np.full((2, 40, 50), [[[-5.0]], [[0.0]]])
    events = watch(ramp, 10_000, threshold_on=0.05, mismatch=0.15)[1][0]
    counts = np.bincount(events["y"] * 50 + events["x"])
    assert np.median(counts) == pytest.approx(100, rel=0.03)
    assert np.log(counts).std() == pytest.approx(0.15, rel=0.1)


def test_a_still_scene_gives_only_noise_at_its_rate():
    still = np.zeros((11, 40, 50))
    assert not sum(map(len, watch(still, 100_000)[1]))
    first, again, other = (np.concatenate(watch(still, 100_000, seed, noise_rate=5)[1]) for seed in (1, 1, 2))
    assert len(first) == pytest.approx(10_000, rel=0.04)
    assert [first[field].mean() for field in "txyp"] == pytest.approx([5e5, 24.5, 19.5, 0.5], rel=0.04)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_low_light_lowers_the_contrast():
    bright, dim = (sum(map(len, watch(random_levels(0), 1000, light=light)[1])) for light in (1, 0.02))
    assert 0 < dim < 0.6 * bright


@needs_gpu
def test_the_gpu_agrees_with_the_cpu():
    fields = {"mismatch": 0.1, "refractory_us": 100, "noise_rate": 50}
    cpu, gpu = (
        np.sort(np.concatenate(watch(random_levels(0), 10_000, device=device, **fields)[1]), order=["p", "y", "x", "t"])
        for device in ("cpu", "cuda")
    )
    assert np.array_equal(cpu[["x", "y", "p"]], gpu[["x", "y", "p"]])
    np.testing.assert_allclose(cpu["t"], gpu["t"], atol=1)
