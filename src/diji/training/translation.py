"""Translation as a training task: batches from the tokenised pairs, and validation as `diji evaluate` does it."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from torch import Tensor

from diji.checkpoints.checkpoint import Checkpoint
from diji.checkpoints.weights import assembled
from diji.tasks.evaluate import Scores
from diji.tasks.model import load_unsaved
from diji.tasks.requests import Output
from diji.text.corpus import Pair
from diji.text.subwords import SubwordTokenizer
from diji.training.batches import Batch, Frames, Pairs, TranslationBatches
from diji.training.hardware import Hardware
from diji.training.settings import Recipe


class TranslationTask:
    def __init__(
        self, checkpoint: Checkpoint, pairs: Pairs, valid: Sequence[Pair], recipe: Recipe, hardware: Hardware
    ) -> None:
        self.checkpoint, self.valid, self.hardware = checkpoint, valid, hardware
        framing, search, tokenizer = checkpoint.prompts.plain, checkpoint.search_defaults, checkpoint.tokenizer
        forced = framing.forced or tuple(search.get("forced_tokens", ()))
        frames = Frames(framing.before, framing.after, checkpoint.start_token, forced, search["end_tokens"][0])
        halves = tokenizer.halves() if recipe.subword_dropout and isinstance(tokenizer, SubwordTokenizer) else None
        self.batches = TranslationBatches(pairs, frames, recipe, halves)
        self._shown = int(np.argsort([len(pair.source) for pair in valid], kind="stable")[len(valid) // 2])

    def batch(self, pairs_seen: int, by_length: bool) -> Batch:
        return self.batches.at(pairs_seen, by_length)

    def validate(self, weights: dict[str, Tensor]) -> tuple[Scores, list[tuple[str, str]]]:
        module = assembled(self.checkpoint.config, weights, str, self.checkpoint.files.folder)
        model = load_unsaved(self.checkpoint, module, self.hardware.device, self.hardware.threads)
        texts: list[str] = []

        def noting(outputs: Iterator[Output]) -> Iterable[Output]:
            for output in outputs:
                texts.append(output.text)
                yield output

        scores = model.evaluate(
            [pair.source for pair in self.valid], [pair.target for pair in self.valid], watch=noting
        )
        pair = self.valid[self._shown]
        return scores, [("source", pair.source), ("reference", pair.target), ("output", texts[self._shown])]
