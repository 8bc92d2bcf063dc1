"""Gives a new run its tokenizer: one that is trained for it, or that of the model that it starts from."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from diji.checkpoints.chat import PLAIN_TEMPLATE, ChatTemplate
from diji.checkpoints.checkpoint import Checkpoint
from diji.checkpoints.generation import token_rules
from diji.checkpoints.prompts import Framing
from diji.checkpoints.run import TOKENIZERS
from diji.errors import DijiError
from diji.text import subwords, vocabularies
from diji.text.tokenizers import JsonTokenizer, Tokenizer
from diji.training import plan
from diji.training.folder import RunFolder
from diji.training.request import Request
from diji.training.tasks.base import Reading, Task

log = logging.getLogger(__name__)

CHECKED_TEXTS = 2000


def own_reading(folder: RunFolder, request: Request, task: Task, threads: int) -> Reading:
    sample = [text for texts in zip(*task.samples, strict=True) for text in texts]
    common = subwords.common_characters(sample)
    size = request.model.get("vocab_size") or plan.vocabulary_size(task.characters, len(common))
    by_character, writes = request.checked.tokenizer == "character", request.task == "generate"
    if request.task == "translate" and not by_character:
        with folder.writing(TOKENIZERS["own"]) as draft:
            draft.write_bytes(model := subwords.train_subwords(sample, size, threads, common))
        pieces, framing = (
            subwords.SubwordTokenizer(model, threads),
            Framing((), (subwords.END,), "", (), *task.languages),
        )
        search = {"end_tokens": [subwords.END], "banned_tokens": [subwords.UNKNOWN, subwords.START]}
        return Reading("own", pieces, pieces, framing, subwords.START, search)

    frame = None if writes else ("" if request.task == "translate" else vocabularies.START, vocabularies.END)
    backend = vocabularies.train_vocabulary(sample, size, common if by_character else None, frame)
    folder.write_text(TOKENIZERS["json"], backend.to_str())
    tokenizer, end = JsonTokenizer(backend), vocabularies.SPECIAL.index(vocabularies.END)
    search = {
        "end_tokens": [end],
        "banned_tokens": [token for token in range(len(vocabularies.SPECIAL)) if token != end],
    }
    if request.task == "translate":
        framing = Framing((), (end,), "", (), *task.languages)
        return Reading("json", tokenizer, tokenizer, framing, vocabularies.SPECIAL.index(vocabularies.PAD), search)
    template = ChatTemplate(PLAIN_TEMPLATE, tokenizer, {"eos_token": vocabularies.END}, "diji") if task.chats else None
    # A plain text has no END in it, so the model would not know what follows one.
    start = tokenizer.encode(["\n"])[0][0]
    return Reading(
        "json", tokenizer, tokenizer, Framing(*tokenizer.surroundings()), start, search if writes else {}, template
    )


def inherited_reading(folder: RunFolder, init: Checkpoint, request: Request, task: Task) -> Reading:
    if request.checked.subword_dropout and init.origin:
        raise DijiError(
            f"subword_dropout needs a tokenizer that diji trained, which {init.files.name} lacks: leave it out"
        )
    source, target = task.languages
    framing = init.prompts.for_training(source, target)
    framing = replace(framing, source=source or framing.source, target=target or framing.target)
    sides = ["source sentences", "target sentences"] if len(task.samples) > 1 else ["texts"]
    for side, tokenizer, texts in zip(sides, (init.tokenizer, init.target_tokenizer), task.samples, strict=False):
        _check_spelling(init, tokenizer, texts, side)
    kind = init.run.tokenizer if init.run else "base"
    with folder.writing(TOKENIZERS[kind]) as draft:
        if init.origin:
            draft.mkdir()
            init.origin[0].copy_all_but_weights(draft)
        else:
            draft.write_bytes(init.files.require(TOKENIZERS[kind]).read_bytes())
    template = init.chat_template if task.chats else None
    if task.chats and not template and isinstance(init.tokenizer, JsonTokenizer):
        source = "{{ bos_token }}" * bool(framing.before) + PLAIN_TEMPLATE
        template = ChatTemplate(source, init.tokenizer, init.special_tokens, init.files.name)
    rules = token_rules(init.search_defaults) if init.config.decoder_layers else {}
    return Reading(kind, init.tokenizer, init.target_tokenizer, framing, init.start_token, rules, template)


def _check_spelling(init: Checkpoint, tokenizer: Tokenizer, texts: Sequence[str], side: str) -> None:
    encoded = tokenizer.encode([text[:200] for text in texts[:: len(texts) // CHECKED_TEXTS + 1]])
    share = sum(tokenizer.unknown in tokens for tokens in encoded) / len(encoded)
    finding = f"{share:.0%} of the {side} have characters that the vocabulary of {init.files.name} lacks"
    if share > 0.5:
        raise DijiError(f"{finding}: start from a model that knows the language, or leave out --init")
    if share >= 0.01:
        log.warning("%s, and it cannot learn those", finding)
