"""Detections from a Prophesee camera, read through the Metavision SDK (or OpenEB). It has no frames."""

import argparse
from threading import Event, Thread

from metavision_core.event_io import EventsIterator

import acgr
from acgr.live import LiveStream

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("weights")
parser.add_argument("--serial", default="", help="the camera's serial number (default: the first camera)")
parser.add_argument("--rate", type=float, default=200)
args = parser.parse_args()

model = acgr.load(args.weights)
camera = EventsIterator(args.serial, delta_t=round(1e6 / args.rate))
height, width = camera.get_size()
live, done = LiveStream(model.stream(width, height), args.rate), Event()


def read_camera() -> None:
    """In a thread of its own, so that a slow answer never holds up the camera."""
    try:
        for events in camera:
            if done.is_set():
                break
            live.add_events(events)
            live.advance(camera.get_current_time())
    except Exception as error:
        live.close(error)
    live.close()


reader = Thread(target=read_camera)
reader.start()
try:
    for t, found, _ in live.answers():
        for box, score, label in zip(found.boxes, found.scores, found.labels, strict=True):
            print(t, model.classes[label], f"{score:.2f}", *(f"{side:.1f}" for side in box))
finally:
    done.set()
    reader.join()
