"""The encoder joined to a back end, and the factory."""

from collections.abc import Sequence
from typing import Any

from acgr.errors import InputError
from acgr.graph import Window
from acgr.models.backend import Backend
from acgr.models.config import EncoderConfig, ModelConfig
from acgr.models.depth import DepthDecoder
from acgr.models.encoder import ACGR, EncoderState
from acgr.models.nano import Nano
from acgr.models.predictor import Predictor

BACKENDS: dict[str, type[Backend]] = {"nano": Nano, "depth": DepthDecoder}


class Model(Predictor[Any]):
    """A detector, which answers with `Detections`, or a depth model, which answers with `Depth`.

    Attributes:
        score_threshold: Detections that score lower are left out.
        origin: How the weights were made: the data, and who or what labelled it.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        if config.name not in BACKENDS:
            raise InputError(f"there is no model named {config.name!r}; choose from {', '.join(BACKENDS)}")
        backend = BACKENDS[config.name]
        if (backend.task == "detection") != bool(config.classes):
            raise InputError(f"the {config.name} model {'takes no' if config.classes else 'needs'} classes")
        if len(set(config.classes)) != len(config.classes):
            raise InputError(f"class names must differ, got {', '.join(config.classes)}")
        self.config, self.classes, self.task = config, config.classes, backend.task
        self.encoder = ACGR(config.encoder, backend.stages)
        self.backend = backend(self.encoder.channels, self.encoder.strides, len(config.classes))
        self.timing = self.encoder.timing
        self.score_threshold = 0.3
        self.origin = "untrained"

    def forward(self, windows: Sequence[Window]) -> Any:
        """The back end's raw outputs for a batch, as `backend.loss` takes them."""
        return self.backend(self.encoder(windows))

    def advance(self, window: Window, state: EncoderState | None) -> EncoderState:
        return self.encoder.advance(window, state)

    def answer(self, state: EncoderState) -> Any:
        return self.backend.result(self.backend(self.encoder.maps(state)), state.sensor, self.score_threshold)


def create(name: str = "nano", classes: Sequence[str] = (), encoder: EncoderConfig | None = None) -> Model:
    """An untrained model: `nano`, which detects `classes`, or `depth`."""
    names = (classes,) if isinstance(classes, str) else tuple(classes)
    return Model(ModelConfig(name, names, encoder or EncoderConfig()))
