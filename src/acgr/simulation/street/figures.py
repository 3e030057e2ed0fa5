"""Cars, pedestrians and two-wheelers, seen from the side and facing right."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from acgr.simulation.street.canvas import Canvas, Texture, shade

TAXI_YELLOW = (1.0, 0.62, 0.01)
CAR_HUES = (
    (1.0, 0.03, 0.03),
    (0.02, 0.2, 1.0),
    (0.02, 0.55, 1.0),
    (0.02, 1.0, 0.6),
    (1.0, 1.0, 1.05),
    (0.5, 0.1, 1.0),
)
CLOTH_HUES = (*CAR_HUES, (1.0, 0.25, 0.02), (0.1, 1.0, 0.1), (1.0, 0.1, 0.45))
SKIN, HAIR, DENIM, GLASS = (1.0, 0.55, 0.36), (1.0, 0.5, 0.2), (0.3, 0.45, 1.0), (0.45, 0.7, 1.0)
TYRE = 0.012
HIP = 0.92


@dataclass(frozen=True)
class Figure:
    parts: list[tuple[Texture, float]]
    """Front to back: each texture, and how far it shears about the hip in a stride."""
    extent: np.ndarray
    """Left, top, right and bottom in metres. Swinging legs stay inside it."""


def _cloth(rng: np.random.Generator) -> np.ndarray:
    return shade(CLOTH_HUES[rng.integers(len(CLOTH_HUES))], rng.uniform(0.25, 0.7))


def _head(canvas: Canvas, x: float, y: float, skin: np.ndarray, hair: np.ndarray) -> None:
    canvas.disc((x - 0.02, y + 0.02), 0.165, hair)
    canvas.disc((x + 0.035, y - 0.03), 0.13, skin)


def _car(rng: np.random.Generator, scale: float, taxi: bool) -> Figure:
    # A taxi draws the same random numbers as a car, so that nothing but the hue sets it apart.
    hue, luminance = CAR_HUES[rng.integers(len(CAR_HUES))], rng.uniform(0.26, 0.56)
    paint = shade(TAXI_YELLOW if taxi else hue, luminance)
    half, roof, belt, wheel = rng.uniform((1.65, 1.5, 0.92, 0.33), (1.95, 1.85, 1.05, 0.39))
    boot, bonnet, rake = rng.choice([0.08, 0.25, 0.6]), rng.uniform(0.65, 0.95), rng.uniform(0.35, 0.55)
    rear, front = boot - half, half - bonnet
    canvas = Canvas(-half, half, roof, scale)
    canvas.polygon([(rear, belt), (rear + 0.7 * rake, roof), (front - rake, roof), (front, belt)], paint)
    nose = [(half - 0.2, belt - 0.1), (half, belt - 0.28), (half, 0.3)]
    canvas.polygon([(-half, 0.3), (-half, belt - 0.12), (0.08 - half, belt), (front, belt), *nose], paint)
    canvas.box(-half, 0.26, half, 0.44, 0.6 * paint)
    top = roof - 0.12
    panes = [(rear + 0.2, belt), (rear + 0.7 * rake + 0.08, top), (front - rake - 0.05, top), (front - 0.2, belt)]
    canvas.polygon(panes, shade(GLASS, rng.uniform(0.04, 0.12)))
    pillar = (rear + front) / 2 - 0.05
    canvas.box(pillar - 0.05, belt, pillar + 0.05, top, paint)
    canvas.box(pillar - 0.015, 0.44, pillar + 0.015, belt, 0.6 * paint)
    canvas.box(half - 0.22, belt - 0.4, half, belt - 0.27, 0.9)
    canvas.box(-half, belt - 0.32, 0.14 - half, belt - 0.14, shade(CAR_HUES[0], 0.16))
    hub = rng.uniform(0.15, 0.4)
    for x in (0.72 - half, half - 0.75):
        canvas.disc((x, wheel), wheel, TYRE)
        canvas.disc((x, wheel), 0.48 * wheel, hub)
    return Figure([(canvas.texture(rng, 0.1, 0.5), 0.0)], canvas.extent())


def _pedestrian(rng: np.random.Generator, scale: float) -> Figure:
    coat, skin = _cloth(rng), shade(SKIN, rng.uniform(0.15, 0.55))
    height, girth, reach = rng.uniform((1.75, 0.33, 0.35), (2.0, 0.42, 0.42))
    shoulder = height - 0.48
    body, leg = (Canvas(-0.55, 0.55, height + 0.05, scale) for _ in range(2))
    body.stroke([(0, shoulder), (-0.26, shoulder - 0.2), (0.04 - reach, HIP + 0.1)], 0.14, 0.7 * coat)
    body.disc((-reach, HIP + 0.04), 0.075, skin)
    body.stroke([(0.02, shoulder - 0.04), (0, HIP + 0.1)], girth, coat)
    if rng.random() < 0.3:
        body.oval((-0.24, shoulder - 0.15), (0.13, 0.22), _cloth(rng))
    body.stroke([(0.03, shoulder), (0.18, shoulder - 0.28), (reach - 0.04, shoulder - 0.3)], 0.14, 0.85 * coat)
    body.disc((reach, shoulder - 0.29), 0.075, skin)
    _head(body, 0.04, height - 0.18, skin, shade(HAIR, rng.uniform(0.015, 0.1)))
    trousers = shade(DENIM, rng.uniform(0.015, 0.04) if rng.random() < 0.6 else rng.uniform(0.35, 0.55))
    leg.polygon([(-0.12, HIP), (0.12, HIP), (0.11, 0.5), (0.06, 0.1), (-0.09, 0.1), (-0.07, 0.5)], trousers)
    leg.box(-0.09, 0, 0.14, 0.1, rng.choice([TYRE, 0.7]))
    legs, stride = leg.texture(rng), (reach - 0.08) / HIP
    extent = np.append(body.extent()[:3], leg.extent()[3])
    return Figure([(body.texture(rng, 0.12, 0.2), 0.0), (legs, stride), (legs, -stride)], extent)


def _two_wheeler(rng: np.random.Generator, scale: float) -> Figure:
    paint, coat, skin = _cloth(rng), _cloth(rng), shade(SKIN, rng.uniform(0.15, 0.55))
    axle, wheel, lean = rng.uniform((0.58, 0.33, 0.1), (0.68, 0.38, 0.35))
    motorised = rng.random() < 0.5
    canvas = Canvas(-1.1, 1.1, 2.0, scale)
    rear, front, saddle, bar, crank = (-axle, wheel), (axle, wheel), (-0.25, 0.95), (0.42, 1.1), (-0.05, 0.36)
    for centre in (rear, front):
        canvas.disc(centre, wheel, TYRE)
        canvas.disc(centre, wheel - (0.17 if motorised else 0.1), 0.3 * motorised, opacity=float(motorised))
    canvas.stroke([crank, rear, saddle, crank, (0.45, 0.9), saddle], 0.08, paint)
    canvas.stroke([front, bar], 0.08, paint)
    if motorised:
        canvas.polygon([(-0.9, 0.9), (-0.3, 0.85), (0.5, 1.05), (0.7, 0.8), (0.2, 0.35), (-0.25, 0.35)], paint)
    shoulder = (lean - 0.2, 1.52 - 0.2 * lean)
    canvas.stroke([saddle, (0.14, 0.82), (0.0, 0.42)], 0.17, shade(DENIM, rng.uniform(0.015, 0.05)))
    canvas.stroke([(-0.25, 1.1), (shoulder[0], shoulder[1] - 0.06)], 0.33, coat)
    canvas.stroke([shoulder, bar], 0.13, 0.8 * coat)
    _head(canvas, shoulder[0] + 0.1, shoulder[1] + 0.26, skin, _cloth(rng))
    return Figure([(canvas.texture(rng, 0.1, 0.25), 0.0)], canvas.extent())


@dataclass(frozen=True)
class Kind:
    draw: Callable[[np.random.Generator, float], Figure]
    share: float
    reach: float
    """At least half its length, in metres."""
    distance: tuple[float, float]
    """Metres from the camera's path."""
    speed: tuple[float, float]
    """Mean speed along the street, in metres a second."""
    surge: float
    """The typical swing of that speed."""


KINDS = {
    "car": Kind(partial(_car, taxi=False), 0.25, 2.0, (9.8, 17.0), (9.0, 15.0), 12.0),
    "taxi": Kind(partial(_car, taxi=True), 0.2, 2.0, (9.8, 17.0), (9.0, 15.0), 12.0),
    "pedestrian": Kind(_pedestrian, 0.3, 0.55, (7.3, 11.0), (2.8, 4.4), 3.8),
    "two_wheeler": Kind(_two_wheeler, 0.25, 1.1, (7.6, 12.5), (5.0, 8.5), 6.8),
}
