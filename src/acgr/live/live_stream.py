"""A stream that keeps up with its source, by answering less often when it must."""

import warnings
from collections.abc import Iterator
from threading import Event
from time import perf_counter

import numpy as np

from acgr.errors import InputWarning, StreamError
from acgr.graph.timing import as_time
from acgr.live.inbox import Inbox
from acgr.live.recent import RecentInput
from acgr.recordings.events import as_events, between, in_time_order, join_events
from acgr.streaming import MAX_LATENESS, Answer, Stream
from acgr.streaming.replay import period_of

STOP_POLL_SECONDS = 0.1
CLOCK_RESTART = 1_000_000


class LiveStream:
    """Takes input from any thread, and answers in one, at up to `rate` Hz of the source's clock.

    A query is due once the input has reached its time. It is skipped if a newer packet than the one that made it due
    has come meanwhile, so the delay never grows. The input of skipped queries still counts in later answers.

    Args:
        stream: A new stream, from `model.stream(...)`.
        rate: Answers per second, when the machine keeps up.
        recent: Gets the input that the stream gets, to draw answers over.
        without: `events` or `frames`, to keep that sensor from the model. It still moves the clock.

    Attributes:
        skipped: Queries that were left out to keep up.
        unused_events: Events that came too late to be used.
        unused_frames: Frames that came too late, or twice.
    """

    def __init__(
        self, stream: Stream, rate: float = 200, recent: RecentInput | None = None, without: str | None = None
    ) -> None:
        self.stream, self.period, self._recent, self._without = stream, period_of(rate), recent, without
        self.skipped = self.unused_events = self.unused_frames = 0
        self._inbox = Inbox(stream.timing.reach + MAX_LATENESS)
        self._newest_event: int | None = None
        self._answered: int | None = None
        self._feeding = 0.0

    def add_events(self, events: np.ndarray) -> None:
        """Add a packet, as `Stream.add_events` takes it. This moves the clock to its newest event."""
        events = in_time_order(as_events(events, self.stream.width, self.stream.height))
        if not len(events):
            return
        before, newest = self._newest_event, int(events["t"][-1])
        if before is not None and newest < before - CLOCK_RESTART:
            raise StreamError(f"the clock stepped back from t={before} to t={newest}; start a new stream")
        self._newest_event = newest
        self._inbox.put_events(events)

    def add_frame(self, image: np.ndarray, t: int) -> None:
        # Camera libraries reuse their buffers.
        self._inbox.put_frame(np.array(image), as_time(t))

    def advance(self, t: int) -> None:
        """Say that the source's clock reads `t` now, which makes the last query up to `t` the next one."""
        self._inbox.tick(as_time(t), span=0)

    def close(self, failure: Exception | None = None) -> None:
        """End `answers` once nothing is due. It then raises `failure`, if there is one."""
        self._inbox.close(failure)

    def answer(self) -> Answer | None:
        """The next answer if one is due, without waiting."""
        began, delivery = perf_counter(), self._inbox.take()
        if delivery is None:
            return None
        if self._without != "frames":
            for image, frame_time in delivery.frames:
                self._feed_frame(image, frame_time)
        if self._without != "events":
            self._feed_events(join_events(delivery.events))
        t = self._due(*delivery.fresh)
        if t is None:
            self._feeding += perf_counter() - began
            return None
        result = self.stream.predict(t)
        latency, self._feeding, self._answered = self._feeding + perf_counter() - began, 0.0, t
        if self._recent:
            self._recent.drop_before(t - self.stream.timing.reach)
        return Answer(t, result, latency)

    def answers(self, stop: Event | None = None) -> Iterator[Answer]:
        """Answers as they fall due, until `close` is called or `stop` is set."""
        while not (stop and stop.is_set()):
            closed = self._inbox.closed
            if answer := self.answer():
                yield answer
            elif not closed:
                self._inbox.wait(STOP_POLL_SECONDS)
            elif self._inbox.failure:
                raise self._inbox.failure
            else:
                return

    def _due(self, oldest: int, newest: int) -> int | None:
        if self._answered is None:
            return newest
        steps = max((oldest - self._answered) // self.period, 1)
        t = self._answered + steps * self.period
        if t > newest:
            return None
        if steps > 1 and not self.skipped:
            warn(f"behind real time: answering less often than {1e6 / self.period:.4g} Hz, with all of the input")
        self.skipped += steps - 1
        return t

    def _feed_frame(self, image: np.ndarray, t: int) -> None:
        try:
            self.stream.add_frame(image, t)
        except StreamError as error:
            if not self.unused_frames:
                warn(f"leaving out frames: {error}")
            self.unused_frames += 1
            return
        if self._recent:
            self._recent.add_frame(image, t)

    def _feed_events(self, events: np.ndarray) -> None:
        usable = events if self._answered is None else between(events, self._answered - MAX_LATENESS, None)
        if len(usable) < len(events) and not self.unused_events:
            warn(f"leaving out events that came over {MAX_LATENESS // 1000} ms late")
        self.unused_events += len(events) - len(usable)
        self.stream.add_events(usable)
        if self._recent:
            self._recent.add_events(usable)


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)
