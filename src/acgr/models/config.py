"""Everything that defines a model apart from its weights. It is stored with them."""

from dataclasses import dataclass, field

from acgr.errors import InputError
from acgr.graph import Timing


@dataclass(frozen=True)
class EncoderConfig:
    """The graph and its three layers.

    Args:
        window: Microseconds of events before the anchor.
        slices: Slices that the window is cut into.
        radius: Cells that an edge reaches in y and x.
        channels: Widths of the three layers.
        frames: Whether frames become nodes.
        events: Whether events become nodes.
        cross_edges: Whether messages pass between frame nodes and event nodes.
        cross_gain: The learned gain on those messages at the start of training.
        front_end: `acgr`, or the name of a design to compare it with.
    """

    window: int = 50_000
    slices: int = 10
    radius: int = 2
    channels: tuple[int, int, int] = (32, 64, 128)
    frames: bool = True
    events: bool = True
    cross_edges: bool = True
    cross_gain: float = 1.0
    front_end: str = "acgr"

    def __post_init__(self) -> None:
        object.__setattr__(self, "channels", tuple(self.channels))
        if not (self.frames or self.events):
            raise InputError("an encoder needs frames, events or both")
        if len(self.channels) != 3 or min(self.radius, *self.channels) < 1:
            raise InputError(f"expected a positive radius and three widths, got {self.radius} and {self.channels}")

    @property
    def timing(self) -> Timing:
        return Timing(self.window, self.slices)


@dataclass(frozen=True)
class ModelConfig:
    name: str = "nano"
    classes: tuple[str, ...] = ()
    encoder: EncoderConfig = field(default_factory=EncoderConfig)
    backend: dict[str, int | float] = field(default_factory=dict)
    """Sizes that differ from the back end's published ones."""
