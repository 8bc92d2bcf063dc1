"""Every model family is a value of one configuration."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError

from diji.errors import DijiError, describe_invalid

Size = Annotated[int, Field(ge=1, le=1 << 24)]
Count = Annotated[int, Field(ge=0, le=1 << 12)]


class ModelConfig(BaseModel):
    """The defaults are the 2017 base model. With no encoder layers it is a GPT; with no decoder layers, a BERT."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    architecture: Literal["transformer", "ffn", "sutskever", "bahdanau", "gnmt", "convs2s"] = "transformer"
    cell: Literal["rnn", "lstm", "gru"] = "lstm"
    kernel_size: int = Field(3, ge=1, le=1024)
    """The tokens that a convolution, or `ffn`'s decoder, sees at once."""

    vocab_size: Size
    source_vocab_size: Size | None = None
    max_length: int = Field(8192, gt=1, le=1 << 20)
    d_model: Size = 512
    encoder_layers: Count = 6
    decoder_layers: Count = 6
    dropout: float = Field(0.1, ge=0, lt=1)

    heads: Size = 8
    decoder_heads: Size | None = None
    kv_heads: Size | None = None
    d_k: Size | None = None
    attention_bias: bool | Literal["qkv"] = False
    attention_scale: PositiveFloat | None = None
    qk_norm: bool = False
    window: Size | None = None

    activation: Literal["relu", "gelu", "gelu_tanh", "swish", "reglu", "geglu", "geglu_tanh", "swiglu"] = "relu"
    ff_ratio: float | None = Field(None, ge=1 / 16, le=1024)
    d_ff: Size | None = None
    decoder_d_ff: Size | None = None
    ff_bias: bool = True

    residual: bool = True
    norm: Literal["layer", "rms", "none"] = "layer"
    norm_placement: Literal["post", "pre", "sandwich"] = "post"
    norm_eps: PositiveFloat = 1e-5
    embedding_norm: bool = False

    positions: Literal["sinusoidal", "learned", "rotary", "relative", "none"] = "sinusoidal"
    position_offset: Count = 0
    token_types: Count = 0
    sinusoid_interleaved: bool = True
    sinusoid_endpoint: bool = False
    rotary_base: PositiveFloat = 10000.0
    rotary_width: Size | None = None
    rotary_interleaved: bool = False
    rotary_stretch: PositiveFloat = 1.0
    rotary_ramp: tuple[PositiveFloat, PositiveFloat] | None = None
    relative_buckets: int = Field(32, ge=4, le=1 << 12)
    relative_reach: Size = 128

    scale_embeddings: bool = True
    """Multiply the embeddings by √d_model."""
    share_embeddings: bool = True
    """The encoder and the decoder use one embedding table."""
    tie_output: bool = True
    """The final linear layer uses the embedding table as its weights."""
    output_bias: bool = False
    output_scale: PositiveFloat = 1.0
    head: Literal["plain", "masked", "classifier", "none"] = "plain"
    """`masked` and `classifier` put BERT's hidden layer before the final one. With `none` the model only embeds."""
    labels: tuple[str, ...] = ()
    """A classifier's outputs, which it gives at the first token."""
    exclusive_labels: bool = True
    """Exactly one label fits a text. Otherwise each has a probability of its own."""
    classifier_activation: Literal["tanh", "relu"] = "tanh"

    @property
    def task(self) -> str:
        """The job that the model is shaped for."""
        if self.decoder_layers:
            return "translate" if self.encoder_layers else "generate"
        return {"classifier": "classify", "none": "embed"}.get(self.head, "fill")

    @property
    def is_recurrent(self) -> bool:
        return "cell" in settings_of(self.architecture)


_FOR_ALL = {"architecture", "vocab_size", "max_length", "d_model", "encoder_layers", "decoder_layers", "dropout"}
_FOR_ALL |= {"scale_embeddings", "share_embeddings", "tie_output", "output_bias", "output_scale"}
_FOR_ANCESTORS = {
    "ffn": {"kernel_size", "activation", "ff_ratio", "d_ff", "ff_bias"},
    "sutskever": {"cell"},
    "bahdanau": {"cell"},
    "gnmt": {"cell", "residual"},
    "convs2s": {"kernel_size", "residual"},
}


def settings_of(architecture: str) -> set[str]:
    """Those that change such a model."""
    if architecture == "transformer":
        return ModelConfig.model_fields.keys() - {"cell", "kernel_size"}
    return _FOR_ALL | _FOR_ANCESTORS[architecture]


def make_config(**settings: Any) -> ModelConfig:
    try:
        return ModelConfig(**settings)
    except ValidationError as error:
        raise DijiError(f"bad model setting {describe_invalid(error)}") from None


_BASE = {"d_model": 512, "heads": 8, "encoder_layers": 6, "decoder_layers": 6, "dropout": 0.1}
_GATED = {"norm": "rms", "norm_placement": "pre", "activation": "swiglu", "ff_bias": False}
_LEARNED = {"positions": "learned", "attention_bias": True, "scale_embeddings": False, "max_length": 512}
_ONE_LAYER = {"encoder_layers": 1, "decoder_layers": 1}
PRESETS: dict[str, dict[str, Any]] = {
    "base": _BASE,
    "big": _BASE | {"d_model": 1024, "heads": 16, "dropout": 0.3},
    "modern": _GATED | {"positions": "rotary"},
    "t5": _GATED | {"positions": "relative", "relative_reach": 64},
    "marian": {"attention_bias": True, "activation": "swish", "sinusoid_interleaved": False},
    "gpt": _LEARNED | {"encoder_layers": 0, "norm_placement": "pre", "activation": "gelu_tanh"},
    "llama": _GATED | {"encoder_layers": 0, "positions": "rotary"},
    "bert": _LEARNED
    | {"decoder_layers": 0, "embedding_norm": True, "activation": "gelu", "head": "masked", "output_bias": True},
    "ffn": {"architecture": "ffn", "encoder_layers": 1, "decoder_layers": 2},
    **{cell: {"architecture": "sutskever", "cell": cell} | _ONE_LAYER for cell in ("rnn", "lstm", "gru")},
    "bahdanau": {"architecture": "bahdanau", "cell": "gru"} | _ONE_LAYER,
    "gnmt": {"architecture": "gnmt", "encoder_layers": 3, "decoder_layers": 3},
    "convs2s": {"architecture": "convs2s", "encoder_layers": 4, "decoder_layers": 3, "scale_embeddings": False},
    **{
        f"transformer-{activation}": {"activation": activation, "norm_placement": "pre"}
        for activation in ("relu", "gelu", "swiglu")
    },
}
"""Those that name no size get one from the trainer, or else the base model's."""


def preset_settings(name: str) -> dict[str, Any]:
    if name not in PRESETS:
        raise DijiError(f"unknown preset {name!r}: choose from {', '.join(PRESETS)}")
    return PRESETS[name]


def preset(name: str, vocab_size: int, **overrides: Any) -> ModelConfig:
    return make_config(vocab_size=vocab_size, **preset_settings(name) | overrides)
