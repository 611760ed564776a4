"""Why architectures are refused, as found by reading their tracebacks."""

from typing import NamedTuple


class Cause(NamedTuple):
    names: tuple[str, ...]
    #: Part of the error, so that a new error does not get an old explanation.
    error: str
    text: str
    #: The model's own Python branches on a size, so a guard there is no fault.
    is_branch: bool = False


CAUSES = [
    Cause(
        ("mamba", "falcon_mamba", "rwkv"),
        "Constraints violated",
        "In the model: a Python loop over the sequence fixes its length.",
    ),
    Cause(
        ("switch_transformers", "nllb-moe"),
        "data-dependent expression Eq(u0, 0)",
        "In the model: a Python loop over the experts that the data selects.",
    ),
    Cause(
        ("faster_rcnn", "retinanet", "fcos"),
        "data-dependent expression Eq(4*",
        "In the model: `batched_nms` branches on the number of boxes found.",
    ),
    Cause(
        ("encodec",),
        "data-dependent expression Eq(u0, 1)",
        "In the model: it keeps its padding in buffers, and branches on their values.",
    ),
    Cause(
        ("longformer",),
        "data-dependent expression",
        "In the model: it computes sizes with `torch.div`, which makes them data, and "
        "branches on the values of its mask.",
    ),
]


def cause_of(name: str, error: str) -> Cause | None:
    return next((c for c in CAUSES if name in c.names and c.error in error), None)
