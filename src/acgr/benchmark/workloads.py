"""The work that is timed. Methods take turns on the same input, so that they meet the same machine."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acgr.benchmark.measure import Comparison, Measurement, relative_error, timed
from acgr.errors import InputError
from acgr.graph import Window
from acgr.models import ACGR, Model
from acgr.models.predictor import Predictor
from acgr.recordings import Recording
from acgr.streaming import replay

WARM_UP = 10
FORMS = ("sparse", "dense")


def compare_streaming(
    work: str, model: ACGR | Model, recording: Recording, times: range, dtype: torch.dtype, samples: int
) -> Comparison:
    """A stream over all `times`, and recomputation of the whole window at `samples` of them."""
    recomputers = {form: _in_form(model, form).frozen(dtype) for form in FORMS}
    for _ in replay(recording, model.stream(recording.width, recording.height, dtype=dtype), times[:WARM_UP]):
        pass
    for recomputer in recomputers.values():
        recomputer.answer_window(model.window(recording, times[len(times) // 2]))

    sampled = set(np.random.default_rng(0).choice(len(times), min(samples, len(times)), replace=False).tolist())
    seconds: dict[str, list[float]] = defaultdict(list)
    stream = model.stream(recording.width, recording.height, dtype=dtype)
    for number, answer in enumerate(replay(recording, stream, times)):
        seconds["stream"].append(answer.latency)
        if number in sampled:
            window = model.window(recording, answer.t)
            for form, recomputer in recomputers.items():
                seconds[form].append(timed(model.device, recomputer.answer_window, window)[1])

    errors = _errors(model, recording, times[: WARM_UP * 3], dtype)
    names = {"stream": "stream", "sparse": "sparse recomputation", "dense": "dense recomputation"}
    return Comparison(work, [Measurement.of(name, seconds[key], errors[key]) for key, name in names.items()])


def _errors(model: ACGR | Model, recording: Recording, times: range, dtype: torch.dtype) -> dict[str, list[float]]:
    """Each method against one-shot prediction in float32, outside the timed run."""
    raw = model if isinstance(model, ACGR) else _BeforeSuppression(model)
    recomputers = {form: _in_form(raw, form).frozen(dtype) for form in FORMS}
    errors = defaultdict(list)
    answers = replay(recording, raw.stream(recording.width, recording.height, dtype=dtype), times)
    for number, (t, streamed, _) in enumerate(answers, 1):
        if number % WARM_UP == 0 or number == len(times):
            window = raw.window(recording, t)
            expected = raw.answer_window(window)
            found = {"stream": streamed} | {form: each.answer_window(window) for form, each in recomputers.items()}
            for method, outputs in found.items():
                errors[method].append(relative_error(outputs, expected))
    return errors


def compare_one_event(encoder: ACGR, recording: Recording, t: int, dtype: torch.dtype, samples: int) -> Comparison:
    """The answer after each of the next single events from `t` on."""
    stream = encoder.stream(recording.width, recording.height, dtype=dtype)
    dense = _in_form(encoder, "dense").frozen(dtype)
    next(replay(recording, stream, [t]))

    def update(event: np.ndarray) -> None:
        stream.add_events(event)
        stream.predict(int(event["t"]) + 1)

    seconds: dict[str, list[float]] = defaultdict(list)
    for event in recording.events(t, t + encoder.timing.window)[:samples]:
        seconds["stream"].append(timed(encoder.device, update, event)[1])
        window = encoder.window(recording, int(event["t"]) + 1)
        seconds["dense recomputation"].append(timed(encoder.device, dense.answer_window, window)[1])
    if not seconds:
        raise InputError(f"{recording.name}: has no event to time just after t={t}")
    return Comparison("encoder after one new event", [Measurement.of(*row) for row in seconds.items()])


def compare_training(encoder: ACGR, batches: Iterable[Sequence[Window]], dtype: torch.dtype) -> Comparison:
    """The first batch only warms up."""
    learners = {form: _in_form(encoder, form).train() for form in FORMS}

    def step(learner: ACGR, windows: Sequence[Window]) -> None:
        with torch.autocast(encoder.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            maps = learner(windows)
        torch.stack([stage.float().mean() for stage in maps]).sum().backward()

    seconds = defaultdict(list)
    for windows in batches:
        for form, learner in learners.items():
            seconds[form].append(timed(encoder.device, step, learner, windows)[1])
    return Comparison("encoder forward and backward", [Measurement.of(form, seconds[form][1:]) for form in FORMS])


def _in_form(model: Any, form: str) -> Any:
    model = copy.deepcopy(model)
    for module in model.modules():
        if isinstance(module, ACGR):
            module.use_form(form)
    return model


class _BeforeSuppression(Predictor[list[Tensor]]):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.timing = model, model.timing

    def advance(self, window: Window, state: Any) -> Any:
        return self.model.advance(window, state)

    def remember(self, state: Any) -> Any:
        return self.model.remember(state)

    def answer(self, state: Any, memories: Sequence[Any]) -> list[Tensor]:
        outputs = self.model.outputs(state, memories)
        return [outputs] if isinstance(outputs, Tensor) else list(outputs)
