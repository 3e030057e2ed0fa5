import numpy as np
import pytest

from acgr import InputError
from acgr.errors import InputWarning
from acgr.simulation import Sensors, sensors_for
from acgr.simulation.rig import record


def frames(greys, rate, size=4, device=None, **fields):
    images = (np.full((size, size, 3), grey, np.float32) for grey in greys)
    times = np.rint(np.arange(len(greys)) * 1e6 / rate).astype(int)
    captures = record(images, times, Sensors(**fields), np.random.default_rng(0), device)
    return {capture.t: (capture.frame / 255) ** 2.2 for capture in captures if capture.frame is not None}


def test_the_camera_takes_the_images_nearest_to_its_ticks():
    assert list(frames(np.ones(10), 60)) == [0, 50_000, 100_000, 150_000]
    assert list(frames(np.ones(11), 100, camera_rate=30)) == [0, 30_000, 70_000, 100_000]


def test_a_camera_faster_than_the_source_takes_every_image():
    with pytest.warns(InputWarning, match="camera rate"):
        assert list(frames(np.ones(3), 10)) == [0, 100_000, 200_000]


@pytest.mark.parametrize("exposure", [0, 3_000, 27_000, 50_000])
def test_a_frame_is_the_mean_light_of_the_exposure_before_it(exposure):
    greys = np.random.default_rng(1).uniform(0.1, 1, 16)
    taken = frames(greys, 100, exposure_us=exposure)
    assert len(taken) == 4
    for t, frame in taken.items():
        expected = np.interp(np.linspace(t - exposure, t, 2000), np.arange(16) * 10_000, greys).mean()
        np.testing.assert_allclose(frame, expected, atol=0.005)


def test_low_light_is_dark_with_photon_noise():
    dim, dimmer = (frames([0.8], 20, 100, light=light, frame_noise=0.02)[0] for light in (0.2, 0.05))
    assert (dim.mean(), dimmer.mean()) == pytest.approx((0.16, 0.04), rel=0.01)
    assert (dim.std(), dimmer.std()) == pytest.approx((0.008, 0.004), rel=0.05)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"threshold_on": 0}, "on threshold"),
        ({"noise_rate": float("nan")}, "noise rate"),
        ({"exposure_us": 60_000}, "exposure"),
        ({"camera_rate": 0}, "camera rate"),
        ({"light": 2}, "light"),
    ],
)
def test_bad_settings_are_named(changes, named):
    with pytest.raises(InputError, match=named):
        sensors_for("normal", **changes)


def test_a_missing_device_is_named():
    with pytest.raises(InputError, match="cuda:99"):
        frames([1], 20, device="cuda:99")
