"""What the command finds out about a model. The fields are those of its JSON."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NodeLeft:
    name: str
    op: str
    # Of the time with qfuse.
    share: float
    reason: str


@dataclass(frozen=True)
class OpTime:
    op: str
    default_milliseconds: float
    qfuse_milliseconds: float
    # Why its heaviest node is left to ONNX Runtime. Empty if none is.
    reason: str


@dataclass(frozen=True)
class Agreement:
    """Each figure is the norm of a difference over the norm of the second of the two outputs.

    It is None unless both exist, have one shape, and hold finite numbers.
    """

    output: str
    # qfuse against the default configuration.
    difference: float | None
    # qfuse against the exact configuration.
    error: float | None
    # The default configuration against the exact one.
    default_error: float | None


@dataclass(frozen=True)
class Input:
    type: str
    shape: list[int]


@dataclass(frozen=True)
class Measurement:
    """The findings on one set of inputs."""

    inputs: dict[str, Input]
    # By configuration. The exact one is absent if it fails.
    milliseconds: dict[str, float]
    # qfuse's speed over the default lies between these two, with about 95% confidence.
    speed_range: tuple[float, float]
    # Of the time without qfuse, how much went to the nodes that it takes.
    share_taken: float
    ops: list[OpTime]
    left: list[NodeLeft]
    agreement: list[Agreement]


@dataclass(frozen=True)
class Saturation:
    on_this_cpu: bool
    # How many nodes of each op type are left to ONNX Runtime and multiply uint8 by int8.
    nodes_left: dict[str, int]
    # The most by which an output with qfuse moves once those run in the exact configuration.
    error: float | None


@dataclass(frozen=True)
class PerToken:
    """What the entry qfuse.per_token changes, for the short input and the first output."""

    # Both are relative to qfuse without the entry.
    speed: float
    difference: float
    # How far the rest of a batch moves its first item's output, with the entry and without.
    batch_effect: float | None
    usual_batch_effect: float | None
    # Against the float model, if that is given.
    error: float | None
    usual_error: float | None


@dataclass(frozen=True)
class Assessment:
    short: Measurement
    long: Measurement | None
    nodes_taken: int
    nodes: int
    # Whether two runs without qfuse differ.
    is_random: bool
    saturation: Saturation
    # ONNX Runtime's message, if its exact configuration cannot open or run the model.
    exact_failure: str | None
    # None if the entry changes nothing.
    per_token: PerToken | None = None

    @property
    def measurements(self) -> list[Measurement]:
        return [self.short, self.long] if self.long else [self.short]
