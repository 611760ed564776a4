"""The faults that tools/plant_faults.py plants, each of another kind."""

import copy
import functools
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from architectures import ARCHITECTURES, cached_decoders
from architectures.example import Example
from torch.compiler import is_exporting
from torch.export import Dim


Plant = Callable[[Any], object]


class Fault(NamedTuple):
    name: str
    architecture: str
    module: str
    plant: Plant
    #: It is planted in a copy, whose program is then given to `check`.
    in_copy: bool = False


def build(name: str) -> Example:
    return copy.deepcopy(_built(name))


@functools.cache
def _built(name: str) -> Example:
    torch.manual_seed(0)
    decoders = {decoder.name: decoder for decoder in cached_decoders.ARCHITECTURES}
    example = (decoders | ARCHITECTURES)[name].build()
    if name == "wav2vec2":  # A second of audio, in a range like that of real use.
        length = Dim.DYNAMIC(min=400)
        example.kwargs["input_values"] = torch.randn(2, 16000)
        example.dynamic_shapes["input_values"][1] = length
        for layer in example.model.feature_extractor.conv_layers:
            layer.conv.stride = (16,)
    if name == "mobilenet_v2":
        example.dynamic_shapes[0][0] = Dim("batch", max=64)
        for layer in example.model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.running_var.uniform_(0.01, 0.1)  # or the signal dies out
    return example


def output(change: Callable[[Any], Any], in_program: bool = True) -> Plant:
    """Changes what the submodule returns, on one side alone."""

    def hook(module: Any, args: Any, result: Any) -> Any:
        return change(result) if is_exporting() == in_program else None

    return lambda module: module.register_forward_hook(hook)


def argument(name: str | int, change: Callable[[Any], Any]) -> Plant:
    """Changes what the program passes to the submodule."""

    def hook(module: Any, args: Any, kwargs: Any) -> Any:
        if not is_exporting():
            return None
        if isinstance(name, str):
            return args, kwargs | {name: change(kwargs[name])}
        return (*args[:name], change(args[name]), *args[name + 1 :]), kwargs

    return lambda module: module.register_forward_pre_hook(hook, with_kwargs=True)


def habit(make_change: Callable[[Any], Callable[[Any], Any]]) -> Plant:
    """Gives the model itself Python that export settles."""

    def plant(module: Any) -> None:
        change = make_change(module)
        module.register_forward_hook(lambda module, args, result: change(result))

    return plant


def setting(name: str, value: Any) -> Plant:
    return lambda module: setattr(module, name, value)


def where(condition: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Distorts a tensor whose sizes meet the condition, and leaves no guard."""

    def change(x: Any) -> Any:
        sizes = [torch.full((), size) for size in x.shape]
        return x + x.abs() * condition(sizes)

    return change


def counter(module: Any) -> Callable[[Any], Any]:
    module.calls = 0

    def change(x: Any) -> Any:
        module.calls += 1
        return x + 0.1 * (module.calls > 2)

    return change


def scale_of_first_length(module: Any) -> Callable[[Any], Any]:
    """Export runs a model once, so the program scales by each call's own length."""
    lengths = []

    def change(x: Any) -> Any:
        lengths.append(x.shape[1])
        return x / lengths[0]

    return change


def statistics_not_kept(module: Any) -> None:
    module.register_buffer("seen", torch.zeros(()))

    def count(module: Any, args: Any, result: Any) -> None:
        if not is_exporting():
            module.seen += 1

    module.register_forward_hook(count)


def baked_weight(module: Any) -> None:
    baked = module.weight.detach().clone()

    def hook(module: Any, args: Any, result: Any) -> Any:
        linear = torch.nn.functional.linear
        return linear(args[0], baked, module.bias) if is_exporting() else None

    module.register_forward_hook(hook)


def reused_output(module: Any) -> None:
    module.register_buffer("result", torch.zeros(4), persistent=False)
    first_row = lambda result: result[0].detach()
    output(lambda x: (x, first_row(x).clone()), in_program=False)(module)
    output(lambda x: (x, module.result.copy_(first_row(x))))(module)


def quantize(module: Any) -> None:
    step = module.weight.abs().max() / 127
    module.weight.copy_((module.weight / step).round() * step)


def as_list_and_tuple(module: Any) -> None:
    output(lambda x: [x, x.argmax(-1)], in_program=False)(module)
    output(lambda x: (x, x.argmax(-1)))(module)


def without(key: str) -> Callable[[Any], Any]:
    return lambda result: {k: v for k, v in result.items() if k != key}


def swapped(result: Any) -> Any:
    cosine, sine = result
    return sine, cosine


def clamps_if_loud(x: Any) -> Any:
    return x.clamp(-200, 200) if x.abs().max() > 200 else x


def skips_silence(x: Any) -> Any:
    return x * 0 if x.abs().max().item() < 1e-3 else x


def cond_on_sign(x: Any) -> Any:
    is_negative = x.sum() < 0
    wrong = (lambda x: x * 2) if is_exporting() else (lambda x: x * 3)
    return torch.cond(is_negative, wrong, lambda x: x.clone(), (x,))


def on_input(change: Callable[[Any], Any], only_eager: bool = False) -> Plant:
    def hook(module: Any, args: Any) -> Any:
        return None if only_eager and is_exporting() else (change(args[0]), *args[1:])

    return lambda module: module.register_forward_pre_hook(hook)


def asserts_range(x: Any) -> Any:
    torch._check(x.abs().max().item() < 5)
    return x


def one_row(module: Any) -> None:
    module.weight[1, 0] += 0.01  # The example has no token below 3.


BERT = "encoder.layer.0"
LLAMA = "layers.0"
STEM, BLOCK = "features.0", "features.1.conv"
AUDIO = "feature_extractor.conv_layers.0"

FAULTS = [
    # The file is of another model.
    Fault(
        "A stale bias",
        "bert",
        f"{BERT}.output.dense",
        lambda m: m.bias[3:4].add_(0.001),
        in_copy=True,
    ),
    Fault(
        "One stale row of an embedding",
        "bert",
        "embeddings.word_embeddings",
        one_row,
        in_copy=True,
    ),
    Fault(
        "Weights rounded to 8 bits",
        "llama",
        f"{LLAMA}.mlp.down_proj",
        quantize,
        in_copy=True,
    ),
    Fault(
        "A transposed weight",
        "llama",
        f"{LLAMA}.self_attn.o_proj",
        lambda m: m.weight.copy_(m.weight.T.clone()),
        in_copy=True,
    ),
    Fault(
        "Another epsilon",
        "llama",
        "norm",
        setting("variance_epsilon", 1e-5),
        in_copy=True,
    ),
    Fault(
        "Another scale of attention",
        "llama",
        f"{LLAMA}.self_attn",
        setting("scaling", 1.0),
        in_copy=True,
    ),
    Fault(
        "Another activation",
        "llama",
        f"{LLAMA}.mlp",
        setting("act_fn", torch.nn.GELU()),
        in_copy=True,
    ),
    Fault(
        "Dropout left on",
        "bert",
        "embeddings.dropout",
        lambda m: m.train(),
        in_copy=True,
    ),
    Fault(
        "Batch norm left in training",
        "mobilenet_v2",
        f"{STEM}.1",
        lambda m: m.train(),
        in_copy=True,
    ),
    Fault(
        "Stale running statistics",
        "mobilenet_v2",
        f"{BLOCK}.3",
        lambda m: m.running_var.mul_(1.01),
        in_copy=True,
    ),
    Fault(
        "Another padding mode",
        "mobilenet_v2",
        f"{STEM}.0",
        setting("padding_mode", "replicate"),
        in_copy=True,
    ),
    # The program computes something else.
    Fault(
        "A cast to float16",
        "bert",
        f"{BERT}.attention.output.LayerNorm",
        output(lambda x: x.half().float()),
    ),
    Fault(
        "A cast to bfloat16 on a minor path",
        "bert",
        f"{BERT}.intermediate",
        output(lambda x: x.bfloat16().float()),
    ),
    Fault("Sine and cosine swapped", "llama", "rotary_emb", output(swapped)),
    Fault(
        "Positions off by one",
        "bert",
        "embeddings.position_embeddings",
        argument(0, lambda at: (at + 1) % 512),
    ),
    Fault(
        "A mask that is ignored",
        "bert",
        f"{BERT}.attention.self",
        argument("attention_mask", lambda mask: None),
    ),
    Fault(
        "Channels in another order",
        "mobilenet_v2",
        STEM,
        argument(0, lambda x: x.flip(1)),
    ),
    Fault(
        "Rows of a batch that mix",
        "vision_transformer",
        "encoder.ln",
        output(lambda x: x + (x.mean(0) - x) / 100),
    ),
    # It does so only for other values.
    Fault(
        "An overflow to NaN",
        "vision_transformer",
        "conv_proj",
        output(lambda x: torch.where(x.exp().isinf(), torch.nan, x)),
    ),
    Fault(
        "Small values flushed to zero",
        "wav2vec2",
        AUDIO,
        argument(0, lambda x: x * (x.abs() > 1e-6)),
    ),
    Fault(
        "A branch for large values, lost",
        "wav2vec2",
        AUDIO,
        on_input(clamps_if_loud, only_eager=True),
    ),
    Fault(
        "A branch on item(), lost",
        "wav2vec2",
        AUDIO,
        on_input(skips_silence, only_eager=True),
    ),
    Fault(
        "A wrong side of torch.cond",
        "vision_transformer",
        "conv_proj",
        on_input(cond_on_sign),
    ),
    Fault(
        "An assertion on data",
        "vision_transformer",
        "conv_proj",
        argument(0, asserts_range),
    ),
    # Or for other sizes.
    Fault(
        "A branch for a batch of one",
        "bert",
        "pooler",
        habit(lambda m: lambda x: x / 2 if x.shape[0] == 1 else x),
    ),
    Fault(
        "A branch for an empty batch",
        "mobilenet_v2",
        "classifier",
        habit(lambda m: lambda x: x.new_ones(1, 4) if x.shape[0] == 0 else x),
    ),
    Fault(
        "Audio longer than the example",
        "wav2vec2",
        AUDIO,
        argument(0, where(lambda n: n[2] > 48000)),
    ),
    Fault(
        "The last position of a table",
        "bert",
        "embeddings",
        output(where(lambda n: n[1] == 512)),
    ),
    Fault("Odd widths", "mobilenet_v2", STEM, argument(0, where(lambda n: n[3] % 2))),
    Fault(
        "A guard on a multiple",
        "mobilenet_v2",
        STEM,
        argument(0, lambda x: x if x.shape[2] % 8 == 0 else -x),
    ),
    Fault(
        "A guard on a length",
        "llama",
        "norm",
        output(lambda x: x if x.shape[1] <= 100 else -x),
    ),
    Fault(
        "A guard that images are square",
        "mobilenet_v2",
        STEM,
        argument(0, lambda x: x if x.shape[2] == x.shape[3] else -x),
    ),
    # Or on a later call.
    Fault("A counter in Python", "bert", "pooler", habit(counter)),
    Fault(
        "A length that the first call caches",
        "llama",
        "norm",
        habit(scale_of_first_length),
    ),
    Fault(
        "A random number from Python",
        "llama",
        "norm",
        habit(lambda m: lambda x: x * random.uniform(0.9, 1.1)),
    ),
    Fault("A buffer that is not updated", "bert", "pooler", statistics_not_kept),
    Fault(
        "Decoding at the prefill's positions",
        "llama_static_cache",
        "model.model.rotary_emb",
        argument("position_ids", lambda at: at - at[:, :1] + cached_decoders.PAST),
    ),
    Fault("A weight that became a constant", "bert", "pooler.dense", baked_weight),
    # Or it returns its results otherwise.
    Fault("A list that became a tuple", "vision_transformer", "", as_list_and_tuple),
    Fault("A missing output", "bert", "", output(without("pooler_output"))),
    Fault("Another dtype", "vision_transformer", "heads", output(lambda x: x.double())),
    Fault(
        "A lost dimension", "vision_transformer", "heads", output(lambda x: x.flatten())
    ),
    Fault(
        "A write to an argument",
        "vision_transformer",
        "conv_proj",
        argument(0, lambda x: x.mul_(2) / 2),
    ),
    Fault(
        "An output that the next call overwrites",
        "vision_transformer",
        "",
        reused_output,
    ),
]
