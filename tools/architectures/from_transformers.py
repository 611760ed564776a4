"""Models of Hugging Face's transformers, by their model type."""

from collections.abc import Callable
from typing import Any

import torch
from architectures.example import Architecture, BATCH, by_keyword, dynamic, Example


Inputs = dict[str, tuple[Any, Any]]

WIDTH = 16
VOCABULARY = 32
# Each applies to the configurations that have it.
SMALL = {
    "vocab_size": VOCABULARY,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
    "use_cache": False,
    "head_dim": 8,
    "d_kv": 8,
    **dict.fromkeys(["hidden_size", "d_model", "n_embd", "embedding_size"], WIDTH),
    **dict.fromkeys(["intermediate_size", "moe_intermediate_size", "d_ff"], 24),
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim"], 24),
    **dict.fromkeys(["num_hidden_layers", "num_layers", "n_layer"], 1),
    **dict.fromkeys(["encoder_layers", "decoder_layers", "num_decoder_layers"], 1),
    **dict.fromkeys(["num_attention_heads", "num_heads", "n_head"], 2),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 2),
    "num_key_value_heads": 1,
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts"], 4),
    "num_experts_per_tok": 2,
}


def configuration(model_type: str, **settings: Any) -> Any:
    from transformers import AutoConfig

    known = AutoConfig.for_model(model_type).to_dict()
    small = {name: value for name, value in SMALL.items() if name in known}
    return AutoConfig.for_model(model_type, **small | settings)


def tokens(length: int) -> tuple[Any, Any]:
    return torch.randint(3, VOCABULARY, (BATCH, length)), dynamic(0, 1)


def text() -> Inputs:
    mask = torch.ones(BATCH, 7, dtype=torch.long)
    mask[1, -2:] = 0
    return {"input_ids": tokens(7), "attention_mask": (mask, dynamic(0, 1))}


def text_pair() -> Inputs:
    return text() | {"decoder_input_ids": tokens(5)}


def waveform() -> Inputs:
    return {"input_values": (torch.randn(BATCH, 40), dynamic(0, 1))}


def mono_audio() -> Inputs:
    return {"input_values": (torch.randn(BATCH, 1, 40), dynamic(0, 2))}


def filter_banks() -> Inputs:
    features = torch.randn(BATCH, 12, 4), dynamic(0, 1)
    return {"input_features": features, "decoder_input_ids": tokens(5)}


def spectrogram() -> Inputs:
    """Whisper takes a fixed number of frames."""
    features = torch.randn(BATCH, 4, 12), dynamic(0)
    return {"input_features": features, "decoder_input_ids": tokens(5)}


def image() -> Inputs:
    return {"pixel_values": (torch.rand(BATCH, 3, 16, 16), dynamic(0))}


def image_of_any_size() -> Inputs:
    return {"pixel_values": (torch.rand(BATCH, 3, 32, 32), dynamic(0, 2, 3))}


def model(
    kind: str, name: str, inputs: Callable[[], Inputs], **settings: Any
) -> Architecture:
    def build() -> Example:
        from transformers import AutoModel

        config = configuration(name, **settings)
        return by_keyword(AutoModel.from_config(config), **inputs())

    return Architecture(name, "transformers", kind, build)


def backbone(*stages: int) -> dict[str, Any]:
    return {
        "model_type": "resnet",
        "layer_type": "basic",
        "embedding_size": 8,
        "hidden_sizes": [8] * max(stages),
        "depths": [1] * max(stages),
        "out_indices": list(stages),
    }


CONVOLUTIONS = {
    "conv_dim": (8, 8),
    "conv_kernel": (4, 3),
    "conv_stride": (2, 2),
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
}
PATCHES = {"image_size": 16, "patch_size": 4}

ARCHITECTURES = [
    model("text", "bert", text),
    model("text", "deberta-v2", text, relative_attention=True, pos_att_type=["c2p"]),
    model("text", "modernbert", text, local_attention=4, num_hidden_layers=2),
    model("text", "longformer", text, attention_window=4),
    model("text", "gpt2", text),
    model("text", "bloom", text),
    model("text", "falcon", text),
    model("text", "llama", text),
    model("text", "qwen3", text),
    model("text", "gemma2", text, sliding_window=4),
    model("text", "t5", text_pair),
    model("text", "bart", text_pair),
    model("experts", "mixtral", text),
    model("experts", "qwen3_moe", text),
    model("experts", "gpt_oss", text, sliding_window=4),
    model("experts", "jetmoe", text, kv_channels=8),
    model(
        "experts",
        "switch_transformers",
        text_pair,
        num_experts=2,
        num_sparse_encoder_layers=1,
        num_sparse_decoder_layers=1,
    ),
    model(
        "experts",
        "nllb-moe",
        text_pair,
        num_experts=2,
        encoder_sparse_step=1,
        decoder_sparse_step=1,
    ),
    model("state space", "mamba", text, state_size=4, intermediate_size=2 * WIDTH),
    model(
        "state space",
        "mamba2",
        text,
        num_heads=4,
        n_groups=1,
        state_size=4,
        chunk_size=4,
    ),
    model(
        "state space", "falcon_mamba", text, state_size=4, intermediate_size=2 * WIDTH
    ),
    model(
        "state space", "rwkv", text, num_hidden_layers=2, attention_hidden_size=WIDTH
    ),
    model("speech", "whisper", spectrogram, num_mel_bins=4, max_source_positions=6),
    model("speech", "wav2vec2", waveform, **CONVOLUTIONS),
    model("speech", "hubert", waveform, **CONVOLUTIONS),
    model("speech", "wavlm", waveform, **CONVOLUTIONS),
    model(
        "speech",
        "speech_to_text",
        filter_banks,
        input_feat_per_channel=4,
        conv_channels=8,
    ),
    model(
        "speech",
        "encodec",
        mono_audio,
        num_filters=4,
        upsampling_ratios=[2],
        num_lstm_layers=1,
        codebook_size=8,
        codebook_dim=WIDTH,
        sampling_rate=200,
        target_bandwidths=[1.0],
    ),
    model(
        "speech",
        "dac",
        mono_audio,
        encoder_hidden_size=4,
        decoder_hidden_size=8,
        hidden_size=8,
        downsampling_ratios=[2],
        upsampling_ratios=[2],
        n_codebooks=1,
        codebook_size=8,
    ),
    model("vision", "vit", image, pooler_output_size=WIDTH, **PATCHES),
    model("vision", "dinov2", image_of_any_size, **PATCHES),
    model(
        "vision",
        "segformer",
        image_of_any_size,
        num_encoder_blocks=1,
        depths=[1],
        hidden_sizes=[WIDTH],
        num_attention_heads=[2],
        sr_ratios=[2],
    ),
    model(
        "detection",
        "detr",
        image_of_any_size,
        num_queries=3,
        backbone_config=backbone(1),
    ),
    model(
        "detection",
        "yolos",
        image,
        image_size=[16, 16],
        patch_size=4,
        num_detection_tokens=3,
    ),
    model(
        "detection",
        "deformable_detr",
        image,
        d_model=32,
        num_queries=3,
        num_feature_levels=1,
        backbone_config=backbone(1),
    ),
]
