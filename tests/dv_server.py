"""DV network streams on 127.0.0.1, written by dv-processing.

They come from a process of their own, because a `NetworkWriter` that has had a client deadlocks when it is deleted.
"""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import numpy as np

HOST = "127.0.0.1"


class Server:
    def __init__(self, process):
        self._process = process
        self.events, self.frames = (f"tcp://{HOST}:{port}" for port in process.stdout.readline().split())

    def send(self, kind, start, stop):
        """Send the `events` with these indices as one packet, or the `frames` with them."""
        print(kind, start, stop, file=self._process.stdin, flush=True)

    def hang_up(self):
        self._process.stdin.close()
        self._process.wait()


@contextmanager
def serve(recording, folder):
    frames = [recording.frame(index) for index in range(len(recording.frame_times))]
    np.savez(folder / "served.npz", events=recording.events(), frames=frames, times=recording.frame_times)
    command = [sys.executable, __file__, folder / "served.npz", str(recording.width), str(recording.height)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Server(process)


def _free_port():
    with socket.create_server((HOST, 0)) as taken:
        return taken.getsockname()[1]


def _run(path, *size):
    import dv_processing as dv

    served, writers = dict(np.load(path)), {}
    for kind, stream in (("events", dv.io.Stream.EventStream), ("frames", dv.io.Stream.FrameStream)):
        port = _free_port()
        writers[kind] = dv.io.NetworkWriter(HOST, port, stream(0, kind, "camera", tuple(map(int, size))))
        print(port, end=" ")
    print(flush=True)
    for kind, *ends in map(str.split, sys.stdin):
        part = slice(*map(int, ends))
        if kind == "events":
            store = dv.EventStore()
            for t, x, y, p in served["events"][part].tolist():
                store.push_back(t, x, y, bool(p))
            writers[kind].writeEvents(store)
        else:
            for t, image in zip(served["times"][part].tolist(), served["frames"][part], strict=True):
                writers[kind].writeFrame(dv.Frame(t, np.ascontiguousarray(image[..., ::-1])))
    os._exit(0)


if __name__ == "__main__":
    _run(*sys.argv[1:])
