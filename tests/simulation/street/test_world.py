import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acgr.simulation.settings import LUMINANCE
from acgr.simulation.street.canvas import Canvas
from acgr.simulation.street.figures import KINDS
from acgr.simulation.street.raster import Views
from acgr.simulation.street.world import World


@pytest.mark.parametrize("seed", range(6))
def test_boxes_are_tight_around_the_rendered_pixels_at_any_instant(seed):
    world = World(np.random.default_rng(seed), 384, 256, 0.3)
    t = np.random.default_rng(seed).uniform(0, 0.3, 5)
    views, shown = world.render(t)
    checked = 0
    for index, actor in enumerate(world.actors):
        boxes = actor.route.boxes(actor.figure.extent, t, world.camera)
        depths = actor.route.distance - world.camera.at(t).across[:, 0]
        for box, depth, seen, share in zip(boxes, depths, views.depth, shown[:, index], strict=True):
            y, x = np.nonzero(seen == np.float32(depth))
            if share > 0.5:
                outside = (box - [x.min(), y.min(), x.max() + 1, y.max() + 1]) * [1, 1, -1, -1]
                assert outside.max() < 1
            if share > 0.999:
                assert outside.min() > -1.5
                checked += 1
    assert checked


def test_the_depth_of_the_ground_is_a_plane_below_the_camera():
    world = World(np.random.default_rng(0), 192, 128, 0.3)
    world.actors = []
    t = np.array([0.123])
    depth, pose = world.render(t)[0].depth[0], world.camera.at(t)
    drop = depth[70:] * (np.arange(70, 128)[:, None] + 0.5 - pose.horizon) / 170
    np.testing.assert_allclose(drop, pose.height, rtol=1e-5)
    assert np.isfinite(depth[30:]).all()


def test_a_taxi_differs_from_a_car_in_colour_alone():
    for seed in range(10):
        car, taxi = (KINDS[name].draw(np.random.default_rng(seed), 15).parts[0][0].texels for name in ("car", "taxi"))
        np.testing.assert_allclose(car[..., :3] @ LUMINANCE, taxi[..., :3] @ LUMINANCE, atol=1e-5)
        assert np.abs(car - taxi).max() > 0.2


@given(st.floats(3, 9), st.sampled_from([-1, 1]))
def test_motion_is_smooth_below_a_pixel_and_nearer_things_hide_further_ones(column, facing):
    canvas = Canvas(-0.2, 0.2, 1, 10)
    canvas.box(-0.2, 0, 0.199, 1, 1.0)
    bar, views = canvas.texture(np.random.default_rng(0)), Views(1, 12, 1)
    place = facing * (0.5 - column) / 10, facing / 10, 0.5
    assert views.paint(bar, *place, 5.0) == pytest.approx(4, abs=0.01)
    assert np.average(np.arange(12) + 0.5, weights=views.light[0, 0, :, 0]) == pytest.approx(column, abs=0.03)
    assert views.paint(bar, *place, 9.0) < 0.7
    assert np.nanmax(views.depth) == 5
