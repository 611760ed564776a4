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
        "In the model: a Python loop over the sequence fixes its length. Export one step, or a fixed length.",
    ),
    Cause(
        ("switch_transformers", "nllb-moe"),
        "data-dependent expression Eq(u0, 0)",
        "In the model: a Python loop over the experts that the data selects. Loop over all experts instead.",
    ),
    Cause(
        ("faster_rcnn", "retinanet", "fcos"),
        "turns down",
        "In the model: it calls `float()` on the size of the resized image, which fixes "
        "that. Give it images of one size.",
    ),
    Cause(
        ("wav2vec2", "hubert"),
        "input_values.size()[1] >= 12",
        "Its attention branches on whether there is more than one frame.",
        is_branch=True,
    ),
    Cause(
        ("mamba2",),
        "attention_mask.size()[1] % 4",
        "It branches on whether the length needs padding.",
        is_branch=True,
    ),
    Cause(
        ("encodec",),
        "data-dependent expression Eq(u0, 1)",
        "In the model: it keeps its padding in buffers, and branches on their values. That makes the length data.",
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
