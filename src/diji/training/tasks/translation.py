"""Translation, from pairs of sentences."""

from collections.abc import Iterable, Iterator

from diji.checkpoints.checkpoint import Checkpoint
from diji.tasks.model import Model
from diji.tasks.requests import Output
from diji.text.subwords import SubwordTokenizer
from diji.training.data.survey import survey
from diji.training.data.tokens import Tokenised, TokenPairs, tokenised_pairs
from diji.training.display import Display
from diji.training.sampling import Batches, Frames, TranslationBatches
from diji.training.settings import Recipe
from diji.training.tasks.base import Data, Reading, Report, Task


class PairTask(Task):
    """One whose data is pairs of texts."""

    def __init__(self, data: Data, recipe: Recipe) -> None:
        self.survey = found = survey(
            data.paths, data.valid, data.wanted, data.encoding, keep_misaligned=recipe.keep_misaligned
        )
        self.digest, self.findings, self.languages = found.digest, found.findings, (found.source, found.target)
        self.samples, self.characters = (found.sample[::2], found.sample[1::2]), sum(found.characters)
        self.validation_size, self.held_out = len(found.valid), found.held_out
        self.shown = sorted(range(len(found.valid)), key=lambda index: len(found.valid[index].source))[
            len(found.valid) // 2
        ]


class Translation(PairTask):
    def announce(self, display: Display) -> None:
        found = self.survey
        direction = "".join(
            f" {word} {label}" for word, label in zip(("from", "to"), self.languages, strict=True) if label
        )
        display.say(
            "Data",
            f"{found.pairs:,} pairs{direction}, and {self.describe_validation()}; line {found.example.line} reads",
        )
        display.quote("source", found.example.source)
        display.quote("target", found.example.target)

    def examples(self, reading: Reading) -> Iterator[list[Tokenised]]:
        return tokenised_pairs(self.survey.kept(), reading.tokenizer, reading.framing.prefix, reading.target_tokenizer)

    def batches(self, checkpoint: Checkpoint, tokens: TokenPairs, recipe: Recipe) -> Batches:
        tokenizer = checkpoint.tokenizer
        halves = tokenizer.halves() if recipe.subword_dropout and isinstance(tokenizer, SubwordTokenizer) else None
        return TranslationBatches(tokens, Frames.of(checkpoint), recipe, halves)

    def validate(self, model: Model) -> Report:
        valid, texts = self.survey.valid, list[str]()

        def noting(outputs: Iterator[Output]) -> Iterable[Output]:
            for output in outputs:
                texts.append(output.text)
                yield output

        scores = model.evaluate([pair.source for pair in valid], [pair.target for pair in valid], watch=noting)
        sample = [
            ("source", valid[self.shown].source),
            ("reference", valid[self.shown].target),
            ("output", texts[self.shown]),
        ]
        return {"bleu": scores.bleu, "chrf": scores.chrf}, sample
