"""Begins a run: from a surveyed corpus to a folder with a tokenizer, the tokenised pairs and config.json."""

import json
import logging
import math
import statistics
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch

from diji.checkpoints.checkpoint import Checkpoint
from diji.checkpoints.files import CONFIG
from diji.checkpoints.generation import token_rules
from diji.checkpoints.prompts import Framing
from diji.checkpoints.run import BASE, TOKENIZER, RunConfig
from diji.errors import DijiError
from diji.models.config import ModelConfig
from diji.models.transformer import Transformer
from diji.text.subwords import END, START, UNKNOWN, SubwordTokenizer, train_subwords
from diji.text.tokenizers import Tokenizer
from diji.training import folder as names
from diji.training import plan
from diji.training.data.findings import Finding
from diji.training.data.survey import Survey
from diji.training.data.tokens import TokenPairs, write_tokens
from diji.training.folder import RunFolder
from diji.training.hardware import Hardware
from diji.training.request import Request

log = logging.getLogger(__name__)

SPECIAL_TOKENS = 4
"""The most that any model puts around a sentence."""
CHECKED_SENTENCES = 2000
MAX_WEIGHTS = 20_000_000_000


@dataclass(frozen=True)
class _Text:
    """How the model reads and writes."""

    kind: Literal["own", "base"]
    tokenizer: Tokenizer
    target_tokenizer: Tokenizer
    framing: Framing
    start_token: int
    search: dict[str, Any]


def prepare(
    folder: RunFolder, request: Request, survey: Survey, init: Checkpoint | None, hardware: Hardware
) -> list[Finding]:
    """config.json is written last: a folder without it has nothing worth keeping. Returns what tokenising found."""
    if init:
        text = _inherited_text(folder, init, request, survey)
        config, weight_size = _inherited_model(folder, init, request)
    else:
        text, config, weight_size = _own_text(folder, request, survey, hardware.threads), None, None
    growth, longest = 2 if request.checked.subword_dropout else 1, request.checked.max_tokens
    asked = {"max_length": max(plan.MAX_LENGTH, growth * longest + SPECIAL_TOKENS)} | request.model
    longest = max(0, min(longest, ((config.max_length if config else asked["max_length"]) - SPECIAL_TOKENS) // growth))
    with folder.writing(names.TOKENS) as draft:
        too_long = write_tokens(
            survey.kept(), text.tokenizer, draft, longest, text.framing.prefix, text.target_tokenizer
        )
    if not len(pairs := TokenPairs(folder / names.TOKENS)):
        limit = "max_tokens" if longest == request.checked.max_tokens else "max_length"
        raise DijiError(f"every pair has a side of more than {longest} tokens: give sentences, or raise {limit}")

    rate = hardware.product_rate() if request.checked.minutes else 0
    may_subdivide = 2 * int(pairs.lengths.max()) + SPECIAL_TOKENS <= asked["max_length"]
    job = plan.Job(int(pairs.lengths[:, 1].sum()) + len(pairs), rate, hardware.device == "cpu", may_subdivide)
    config = config or plan.pick_model(job, len(text.tokenizer.vocabulary()), request.preset, asked, request.recipe)
    recipe = plan.pick_recipe(job, config, request.recipe, weight_size)
    _check_model(config)

    findings = [too_long] if too_long else []
    with folder.writing(names.FINDINGS) as draft, draft.open("w") as file:
        for finding in (*survey.findings, *findings):
            print(
                json.dumps({"kind": finding.kind, "action": finding.action, "lines": finding.lines.tolist()}), file=file
            )
    data = {
        "digest": survey.digest,
        "pairs": len(pairs),
        "validation_pairs": len(survey.valid),
        "held_out": survey.held_out,
    }
    run = RunConfig(
        model=config,
        tokenizer=text.kind,
        framing=text.framing,
        start_token=text.start_token,
        search=text.search,
        training={"asked": request.asked(), "recipe": recipe.model_dump(), "data": data},
    )
    folder.write_text(CONFIG, run.model_dump_json(indent=2) + "\n")
    return findings


def _own_text(folder: RunFolder, request: Request, survey: Survey, threads: int) -> _Text:
    model = train_subwords(survey.sample, request.model.get("vocab_size") or plan.vocabulary_size(survey), threads)
    with folder.writing(TOKENIZER) as draft:
        draft.write_bytes(model)
    tokenizer, framing = (
        SubwordTokenizer(model, threads),
        Framing(after=(END,), source=survey.source, target=survey.target),
    )
    return _Text("own", tokenizer, tokenizer, framing, START, {"end_tokens": [END], "banned_tokens": [UNKNOWN, START]})


def _inherited_text(folder: RunFolder, init: Checkpoint, request: Request, survey: Survey) -> _Text:
    if request.checked.subword_dropout and init.origin:
        raise DijiError(
            f"subword_dropout needs a tokenizer that diji trained, which {init.files.name} lacks: leave it out"
        )
    framing = init.prompts.for_training(survey.source, survey.target)
    framing = replace(framing, source=survey.source or framing.source, target=survey.target or framing.target)
    for side, tokenizer in enumerate((init.tokenizer, init.target_tokenizer)):
        _check_spelling(init, tokenizer, survey.sample[side::2], ("source", "target")[side])
    with folder.writing(BASE if init.origin else TOKENIZER) as draft:
        if init.origin:
            draft.mkdir()
            init.origin[0].copy_all_but_weights(draft)
        else:
            draft.write_bytes(init.files.require(TOKENIZER).read_bytes())
    tokenizers, rules = (init.tokenizer, init.target_tokenizer), token_rules(init.search_defaults)
    return _Text("base" if init.origin else "own", *tokenizers, framing, init.start_token, rules)


def _check_spelling(init: Checkpoint, tokenizer: Tokenizer, sentences: list[str], side: str) -> None:
    encoded = tokenizer.encode(sentences[:: len(sentences) // CHECKED_SENTENCES + 1])
    share = sum(tokenizer.unknown in tokens for tokens in encoded) / len(encoded)
    finding = f"{share:.0%} of the {side} sentences have characters that the vocabulary of {init.files.name} lacks"
    if share > 0.5:
        raise DijiError(f"{finding}: start from a model that knows the language, or leave out --init")
    if share >= 0.01:
        log.warning("%s, and it cannot learn those", finding)


def _inherited_model(folder: RunFolder, init: Checkpoint, request: Request) -> tuple[ModelConfig, float]:
    module = init.load_module()
    folder.write_tensors(names.START, dict(module.named_parameters()))
    matrices = (weight.detach() for name, weight in module.named_parameters() if "blocks" in name and weight.dim() == 2)
    size = statistics.median(float(matrix.norm()) / math.sqrt(matrix.numel()) for matrix in matrices)
    return module.config.model_copy(update=request.model), size


def _check_model(config: ModelConfig) -> None:
    """Builds the model without memory, so that a setting that cannot work is refused before the run has begun."""
    with torch.device("meta"):
        size = sum(weight.numel() for weight in Transformer(config).parameters())
    if size > MAX_WEIGHTS:
        raise DijiError(f"the model would have {size:,} weights, and the limit is {MAX_WEIGHTS:,}: make it smaller")
