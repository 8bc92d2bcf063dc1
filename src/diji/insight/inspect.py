"""`diji.inspect`: search for a text's output, then watch the model read both."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from diji.checkpoints.checkpoint import Checkpoint
from diji.errors import DijiError
from diji.insight.inspection import Inspection
from diji.insight.recording import Recording, position_tables
from diji.insight.spelling import Speller, Token
from diji.insight.tree import branches, searched
from diji.models.config import ModelConfig
from diji.search.decoder import Floats
from diji.search.settings import Request
from diji.tasks import encoders, generate
from diji.tasks.encoders import MASKS
from diji.tasks.model import Model, load
from diji.tasks.requests import check_ids, check_text, encode, make_request
from diji.tasks.translate import DEFAULTS
from diji.text.streaming import TextStream

MAX_TOKENS = 1024
"""On each side."""
MAX_WEIGHTS = 1 << 28
"""Of attention, over all layers and heads: a gigabyte."""
MAX_BEAM = 16
NEW_TOKENS = 16
"""What a language model writes, unless asked for more."""
CANDIDATES = 5
LEAST_POSITIONS = 48
"""Enough to show the slow waves."""


def inspect(
    model: Model | str | Path,
    text: str,
    source: str | None = None,
    target: str | None = None,
    *,
    prefix: str | None = None,
    **search: Any,
) -> Inspection:
    """Look inside a model as it translates a text whole, continues it or, if it has no decoder, reads it.

    `**search` takes any field of `SearchSettings`. The search runs on the model's engine; the arrays are float32's.
    """
    if not check_text(text).strip():
        raise DijiError("the text is empty: give a sentence for the model to read")
    model = model if isinstance(model, Model) else load(model, precision="float32")
    checkpoint, config = model.checkpoint, model.config
    search = {key: value for key, value in search.items() if value is not None}
    if config.task != "translate" and (source or target or prefix):
        raise DijiError(f"{checkpoint.files.name} does not translate: leave out the languages and the prefix")

    reader = writer = Speller(checkpoint.tokenizer)
    if config.decoder_layers:
        request = _request(model, text, source, target, prefix, search)
        _check_size(config, len(request.source), len(request.prompt))
        finished, kept = searched(model.engine, request)
        if not finished:
            raise DijiError("the search settings leave the model nothing to write: ban fewer tokens")
        source_ids, prompt, new = list(request.source), list(request.prompt), finished[0].tokens
        writer = Speller(checkpoint.target_tokenizer) if source_ids else reader
        tree = branches(finished, kept, writer)
    elif search:
        raise DijiError(f"{checkpoint.files.name} writes no text: leave out {', '.join(search)}")
    else:
        source_ids, prompt, new, tree = _read_by_encoder(checkpoint, text), [], [], []
    written = writer.spell(prompt + new)
    _check_size(config, len(source_ids), len(written[:-1]))

    recording = Recording(model.module, source_ids, (prompt + new)[:-1])
    read, probabilities = reader.spell(source_ids), _probabilities(config, recording.logits)
    likeliest = [
        [
            Token(number, config.labels[number])
            if config.labels
            else writer.instead(written[1:] or read, place, number)
            for number in _best(row)
        ]
        for place, row in enumerate(probabilities)
    ]
    positions = min(max(len(read), len(written), LEAST_POSITIONS), config.max_length)
    return Inspection(
        name=checkpoint.files.name,
        config=config,
        text=text,
        output=checkpoint.tokenizer.decode(new) if read else TextStream(checkpoint.tokenizer, prompt, ()).all_of(new),
        source=read,
        target=written[:-1],
        following=written[1:],
        prompt_length=len(prompt),
        attention=recording.attention,
        activations=recording.activations,
        gates=recording.gates,
        vectors=recording.vectors,
        positions=position_tables(model.module, positions),
        probabilities=probabilities,
        likeliest=likeliest,
        branches=tree,
    )


def _request(
    model: Model, text: str, source: str | None, target: str | None, prefix: str | None, search: dict[str, Any]
) -> Request:
    """As for plain search, but it asks for every finished beam."""
    checkpoint = model.checkpoint
    search = search if search.get("temperature") else DEFAULTS | search
    if model.config.encoder_layers:
        typed, text = checkpoint.prompts.typed_tag(text)
        direction = model.translator(source, target, plain=True, prefix=prefix, **search).direction(typed or target)
        request = make_request(checkpoint, encode(checkpoint, [direction.framing], [text])[0], direction.settings)
    else:
        request = generate.prepare(checkpoint, [text], {"max_new_tokens": NEW_TOKENS} | search, False)[0].request
    if (beam := request.settings.beam) > MAX_BEAM:
        raise DijiError(f"a beam of {beam} is too wide to draw: choose at most {MAX_BEAM}")
    limit = min(request.limit, MAX_TOKENS + 1 - len(request.prompt))
    return replace(request, settings=request.settings.model_copy(update={"n_best": beam}), limit=limit)


def _read_by_encoder(checkpoint: Checkpoint, text: str) -> list[int]:
    if checkpoint.config.task == "fill" and any(one in text for one in MASKS):
        ids = encoders.with_masks(checkpoint, text)
    else:
        [ids] = encode(checkpoint, [checkpoint.prompts.plain], [text])
    check_ids(checkpoint, ids := ids or [checkpoint.start_token])
    return ids


def _check_size(config: ModelConfig, source: int, target: int) -> None:
    if (length := max(source, target)) > (longest := min(MAX_TOKENS, config.max_length)):
        raise DijiError(f"a text of {length:,} tokens is over the limit of {longest:,}: inspect a part of it")
    weights = config.encoder_layers * config.heads * source**2
    weights += config.decoder_layers * (config.decoder_heads or config.heads) * target * (source + target)
    if weights > MAX_WEIGHTS:
        sizes = f"{length:,} tokens give this model {weights:,} attention weights"
        raise DijiError(f"{sizes}, over the limit of {MAX_WEIGHTS:,}: inspect a shorter text")


def _probabilities(config: ModelConfig, logits: Floats) -> Floats:
    return encoders.probabilities(config, logits[: {"classify": 1, "embed": 0}.get(config.task)])


def _best(probabilities: Floats) -> list[int]:
    best = np.argpartition(-probabilities, min(CANDIDATES, len(probabilities)) - 1)[:CANDIDATES]
    return best[np.argsort(-probabilities[best])].tolist()
