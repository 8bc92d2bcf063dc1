"""Language modelling: the next token of a text or of a reply, or the tokens behind masks."""

import logging
from collections.abc import Iterator
from itertools import batched
from typing import Any

import numpy as np

from diji.checkpoints.checkpoint import Checkpoint
from diji.errors import DijiError
from diji.tasks.likelihood import likelihood, mask_token, replies
from diji.tasks.model import Model
from diji.text.documents import tokens_of
from diji.training.data.documents import Documents, size_of
from diji.training.data.findings import DROPPED, Finding, Kind
from diji.training.data.tokens import Tokenised, TokenPairs
from diji.training.display import Display
from diji.training.sampling import Batches, Masking, ReplyBatches, WindowBatches
from diji.training.settings import Recipe
from diji.training.tasks.base import Data, Reading, Report, Task

log = logging.getLogger(__name__)

PROMPT_CHARACTERS, SHOWN_TOKENS = 30, 40


class Generation(Task):
    def __init__(self, data: Data, recipe: Recipe) -> None:
        self.documents = found = Documents(data.paths, data.valid, data.encoding)
        self.digest, self.characters, self.held_out, self.findings = found.digest, found.characters, found.held_out, []
        self.samples = ([text for document in found.sample for text in document.texts],)
        self.chats, self.streams = found.conversations, not found.conversations
        self.validation_size = len(found.valid) if self.chats else sum(map(size_of, found.valid))

    def announce(self, display: Display) -> None:
        found, example = self.documents, self.documents.sample[len(self.documents.sample) // 2]
        size = f"{found.count:,} conversations" if self.chats else f"{found.characters:,} characters"
        display.say("Data", f"{size}, and {self.describe_validation()}; line {example.line} reads")
        display.quote("text", " / ".join(example.texts))

    def examples(self, reading: Reading) -> Iterator[list[Tokenised]]:
        ends, overlap = reading.search.get("end_tokens", []), []
        for read in batched(self.documents, 512, strict=False):
            block = []
            for document in read:
                if self.documents.is_in_validation(document):
                    overlap.append(document.line)
                else:
                    block.append(document)
            if template := reading.chat_template:
                turns = (
                    (one.line, replies(template, one.content, ends))
                    for one in block
                    if not isinstance(one.content, str)
                )
                yield [Tokenised(line, *example) for line, examples in turns for example in examples]
            else:
                encoded = zip(block, tokens_of(block, reading.tokenizer, ends), strict=True)
                yield [Tokenised(document.line, tokens, [0]) for document, tokens in encoded]
        if overlap:
            self.findings.append(Finding(Kind.OVERLAP, np.array(overlap), f"{DROPPED} from training", "text"))

    def batches(self, checkpoint: Checkpoint, tokens: TokenPairs, recipe: Recipe) -> Batches:
        if self.chats:
            self._check_validation(checkpoint)
            return ReplyBatches(tokens, recipe)
        return WindowBatches(
            tokens.sources, checkpoint.prompts.plain, checkpoint.config.max_length, recipe, self._masking(checkpoint)
        )

    def _check_validation(self, checkpoint: Checkpoint) -> None:
        template, context, valid = checkpoint.chat_template, checkpoint.config.max_length, self.documents.valid
        conversations = (one.content for one in valid if not isinstance(one.content, str))
        too_long = sum(
            len(template.encode(messages, for_reply=False)) > context for messages in conversations if template
        )
        counted = f"{too_long:,} of the {len(valid):,} conversations for validation"
        finding = f"{counted} are over the context of {context:,} tokens"
        if too_long == len(valid):
            raise DijiError(f"{finding}: give shorter ones with --valid")
        if too_long:
            log.warning("%s, and are left out", finding)

    def _masking(self, checkpoint: Checkpoint) -> Masking | None:
        return None

    def validate(self, model: Model) -> Report:
        scores = likelihood(model.checkpoint, model.engine, self.documents.valid, skip_long=True)
        return {"validation_loss": scores.loss, "perplexity": scores.perplexity}, self._sample(model)

    def _sample(self, model: Model) -> list[tuple[str, str]]:
        content = self.documents.valid[0].content
        prompt = (
            content[:PROMPT_CHARACTERS]
            if isinstance(content, str)
            else next((one["content"] for one in content if one["role"] == "user"), "")
        )
        try:
            search: dict[str, Any] = {"max_new_tokens": SHOWN_TOKENS}
            output = (
                model.chat(**search).reply(prompt)
                if self.chats
                else model.generate(prompt, temperature=0.8, seed=0, **search)
            )
        except DijiError:  # the prompt is beyond the model's context
            return []
        return [("prompt", prompt), ("output", output.text)]


class Filling(Generation):
    def __init__(self, data: Data, recipe: Recipe) -> None:
        super().__init__(data, recipe)
        if self.chats:
            raise DijiError(
                f"{self.documents.name} holds conversations, which are for --task generate: give plain text"
            )

    def _masking(self, checkpoint: Checkpoint) -> Masking:
        return Masking(mask_token(checkpoint))

    def _sample(self, model: Model) -> list[tuple[str, str]]:
        words = self.documents.valid[0].texts[0][: min(80, model.config.max_length // 4)].split() or [""]
        words[len(words) // 2] = "[MASK]"
        try:
            candidates = model.fill(text := " ".join(words))[0]
        except DijiError:  # likewise
            return []
        return [("text", text), ("candidates", ", ".join(candidate.text for candidate in candidates))]
