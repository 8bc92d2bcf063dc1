"""Writes a model as a Hugging Face folder."""

import json
import logging
from pathlib import Path
from typing import Any

from torch import Tensor

from diji.checkpoints.checkpoint import Checkpoint
from diji.checkpoints.conversion import converted
from diji.checkpoints.files import CONFIG, GENERATION_CONFIG
from diji.checkpoints.generation import stored_generation
from diji.checkpoints.hub import FAMILIES, marian
from diji.checkpoints.hub.family import SOURCE_EMBEDDING, TARGET_EMBEDDING, Family
from diji.checkpoints.prompts import PairTagPrompts, TargetTagPrompts
from diji.checkpoints.run import TOKENIZER, WEIGHTS
from diji.checkpoints.weights import stored_name, write_tensors
from diji.errors import DijiError
from diji.models.transformer import Transformer
from diji.storage import replacing
from diji.text.languages import find
from diji.text.subwords import END, START

log = logging.getLogger(__name__)


def export(model: str | Path, folder: str | Path) -> None:
    """transformers loads the result to the same outputs. `folder` must be new or empty."""
    folder = Path(folder).expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise DijiError(f"{folder} exists and is no empty folder: choose a new one, so that nothing is overwritten")
    checkpoint = Checkpoint(model)
    module = checkpoint.load_module()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder) as draft:
            draft.mkdir()
            _write(checkpoint, module, draft)
    except OSError as error:
        raise DijiError(f"cannot write {folder}: {error.strerror}") from None


def _write(checkpoint: Checkpoint, module: Transformer, folder: Path) -> None:
    if checkpoint.origin:
        files, family = checkpoint.origin
        files.copy_all_but_weights(folder)
        stored = files.json(CONFIG)
        stored = {key: value for key, value in stored.items() if key != "torch_dtype"} | _trained_pair(
            checkpoint, stored
        )
    else:
        kind, stored, module = converted(module)
        family, ids = FAMILIES[kind], {"pad_token_id": START, "eos_token_id": END, "decoder_start_token_id": START}
        stored = {"model_type": kind, "architectures": [family.architecture]} | ids | stored
        _write_tokenizer(checkpoint, folder)
    _write_json(folder / CONFIG, stored | {"dtype": "float32"})
    if checkpoint.run:
        rules = checkpoint.search_defaults | (
            {"forced_tokens": forced} if (forced := checkpoint.run.framing.forced) else {}
        )
        generation = stored_generation(rules, checkpoint.start_token, module.config.max_length)
        _name_languages(checkpoint, folder)
        _write_json(folder / GENERATION_CONFIG, generation | {"pad_token_id": checkpoint.tokenizer.id_of("<pad>")})
    write_tensors(folder / WEIGHTS, _tensors(module, family))


def _trained_pair(checkpoint: Checkpoint, stored: dict[str, Any]) -> dict[str, Any]:
    """T5 lists the instruction for each pair that it knows."""
    if not checkpoint.run or not (framing := checkpoint.run.framing).prefix:
        return {}
    task = {f"translation_{framing.source}_to_{framing.target}": {"prefix": framing.prefix}}
    return {"task_specific_params": task | (stored.get("task_specific_params") or {})}


def _name_languages(checkpoint: Checkpoint, folder: Path) -> None:
    """Store the trained direction where transformers reads it, or say what its user must type."""
    framing, base = checkpoint.prompts.plain, getattr(checkpoint.prompts, "base", None)
    if isinstance(base, PairTagPrompts) and checkpoint.origin:
        source, target = find(framing.source or "", base.tags, to_read=True), find(framing.target or "", base.tags)
        settings = checkpoint.origin[0].json("tokenizer_config.json") | {"src_lang": source, "tgt_lang": target}
        _write_json(folder / "tokenizer_config.json", settings)
    tags = base.tags.items() if isinstance(base, TargetTagPrompts) else ()
    if typed := framing.prefix or "".join(f">>{tag}<< " for tag, number in tags if number in framing.before):
        log.warning("in transformers, start each input with %r", typed)


def _write_tokenizer(checkpoint: Checkpoint, folder: Path) -> None:
    for name in ("source.spm", "target.spm"):
        (folder / name).write_bytes(checkpoint.files.require(TOKENIZER).read_bytes())
    _write_json(folder / "vocab.json", dict(checkpoint.tokenizer.vocabulary()))
    framing = checkpoint.prompts.plain
    settings = {"tokenizer_class": marian.TOKENIZER_CLASS, "source_lang": framing.source, "target_lang": framing.target}
    _write_json(folder / "tokenizer_config.json", settings | {"clean_up_tokenization_spaces": False})


def _tensors(module: Transformer, family: Family) -> dict[str, Tensor]:
    config, names = module.config, family.names(module.config)
    # A tied table is listed once, under its first name. transformers keeps the output's bias as a row.
    tensors = {
        stored_name(names, name): weight[None] if name == "output.bias" else weight
        for name, weight in module.named_parameters()
    }
    if config.share_embeddings:
        shared = tensors[family.shared_embedding] = tensors.pop(names[SOURCE_EMBEDDING])
        if not config.tie_output:  # transformers then ties nothing at all
            tensors |= {names[stack]: shared.clone() for stack in (SOURCE_EMBEDDING, TARGET_EMBEDDING)}
    return tensors


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
