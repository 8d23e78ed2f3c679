"""What a verdict may carry to explain itself. All of it is JSON, and is stored as it stands."""

from typing import NotRequired, TypedDict


class LayerError(TypedDict):
    layer: str
    error_ratio: float | None  # None: not finite
    own_error_ratio: NotRequired[float | None]  # when it is given the reference's inputs


class Token(TypedDict):
    id: int
    piece: str


class Tokens(TypedDict):
    text: str
    expected: list[Token]
    got: list[Token]


class Departure(TypedDict):
    """Where a server's greedy text left the margin. Distances are in nats."""

    prompt: str
    text: str  # the whole reply
    start: int  # of the token that left it, in code points of `text`
    end: int
    step: int
    got: Token | None  # None: no token spells what follows
    best: Token  # the reference's choice
    gap: float | None  # how far `got` lies below `best`
    margin: float


class ErrorMap(TypedDict):
    """An output as rows of its last axis, in blocks."""

    shape: list[int]
    row_starts: list[int]
    column_starts: list[int]
    ratios: list[list[float | None]]  # each block's worst error ÷ tolerance; None: plainly wrong


class ShapesTried(TypedDict):
    """Each shape is its sizes, in the order of `axes`."""

    axes: list[str]
    passed: list[list[int]]
    failed: list[list[int]]
    passed_over: list[list[int]]


class KernelFailure(TypedDict):
    shape: dict[str, int]
    probe: str  # what was done to the inputs; empty for the case's own
    message: str
    error_ratio: float | None  # None: plainly wrong


class Evidence(TypedDict, total=False):
    shape: dict[str, int]  # the smallest that was found to fail
    smallest_failure: KernelFailure
    worst_failure: KernelFailure  # only if it is much worse than the smallest
    passes_with_arithmetic: str
    shapes_tried: ShapesTried
    error_map: ErrorMap
    by_output: dict[str, float | None]  # error ÷ tolerance of each output and gradient
    output_errors: dict[str, float]  # of a kernel, by output: the RMS of its relative errors
    by_position: list[float | None]  # error ÷ tolerance
    by_layer: list[LayerError]  # in running order
    first_bad_layer: str
    fault_went_away: bool  # in the run that exposed the layers
    suspect: str  # starts with the name of a setting in config.json, or of a module
    suspects_seen: list[str]  # those that a PASS rules out
    suspects_unseen: list[str]
    tokens: Tokens
    departure: Departure
