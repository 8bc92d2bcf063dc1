"""Tiny random models that between them use every setting, at widths that are multiples of nothing."""

import numpy as np
import torch

from diji.models.config import make_config
from diji.models.transformer import Transformer

END = 1
MODERN = {"norm": "rms", "norm_placement": "pre", "positions": "rotary", "activation": "swiglu"}
SHAPES = {
    "2017": {"d_model": 64, "heads": 4},
    "t5": {"d_model": 72, "heads": 3, "d_k": 20, "positions": "relative", "relative_reach": 20, "norm": "rms"}
    | {"norm_placement": "pre", "attention_scale": 0.3, "output_scale": 0.5, "activation": "geglu_tanh"},
    "bart": {"d_model": 50, "heads": 5, "decoder_heads": 2, "positions": "learned", "position_offset": 2}
    | {"embedding_norm": True, "attention_bias": True, "output_bias": True, "activation": "gelu", "decoder_d_ff": 77},
    "modern": MODERN | {"d_model": 96, "heads": 6, "kv_heads": 2, "source_vocab_size": 700, "tie_output": False},
    "gpt": {"encoder_layers": 0, "d_model": 63, "heads": 3, "positions": "learned", "norm_placement": "pre"}
    | {"activation": "gelu_tanh", "attention_bias": True},
    "llama": MODERN
    | {"encoder_layers": 0, "d_model": 64, "heads": 6, "kv_heads": 2, "d_k": 80, "window": 9, "qk_norm": True},
    "glm": MODERN
    | {
        "encoder_layers": 0,
        "d_model": 48,
        "heads": 4,
        "kv_heads": 1,
        "norm_placement": "sandwich",
        "activation": "reglu",
    }
    | {"rotary_width": 6, "rotary_interleaved": True},
    "bert": {"decoder_layers": 0, "d_model": 40, "heads": 4, "positions": "learned", "embedding_norm": True}
    | {"activation": "swish", "window": 30},
}
DECODERS = [name for name in SHAPES if name != "bert"]


def tiny_model(name, **overrides):
    torch.manual_seed(0)
    settings = (
        {"vocab_size": 611, "max_length": 200, "encoder_layers": 2, "decoder_layers": 2} | SHAPES[name] | overrides
    )
    model = Transformer(make_config(**settings)).eval()
    with torch.no_grad():  # norms start at 1 and 0 and positions near 0, which would hide a mistake in using them
        for key, parameter in model.named_parameters():
            if "norm" in key or "relative_bias" in key:
                parameter += torch.randn_like(parameter) * (0.2 if "norm" in key else 1)
    return model


def random_sequences(lengths, seed=0, vocabulary=611):
    random = np.random.default_rng(seed)
    return [random.integers(2, vocabulary, length).tolist() for length in lengths]


def relative_error(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
