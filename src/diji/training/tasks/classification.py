"""Classification, from texts and their labels."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from diji.checkpoints.checkpoint import Checkpoint
from diji.errors import DijiError
from diji.tasks.accuracy import label_numbers
from diji.tasks.model import Model
from diji.text.corpus import Pair
from diji.training.data.files import blocks
from diji.training.data.tokens import Tokenised, TokenPairs
from diji.training.display import Display
from diji.training.sampling import Batches, LabelBatches
from diji.training.settings import Recipe
from diji.training.tasks.base import Data, Reading, Report
from diji.training.tasks.translation import PairTask

log = logging.getLogger(__name__)

MAX_LABELS, LABELS_NAMED = 10_000, 5


class Classification(PairTask):
    def __init__(self, data: Data, recipe: Recipe) -> None:
        super().__init__(replace(data, wanted=replace(data.wanted, labelled=True)), recipe)
        self.samples, self.languages, self.characters = self.samples[:1], (None, None), self.survey.characters[0]
        spellings: dict[str, str] = {}
        lone: dict[str, Pair] = {}
        for pair in chain(self.survey.kept(), self.survey.valid):
            if (key := pair.target.casefold()) in spellings:
                lone.pop(key, None)
            else:
                spellings[key], lone[key] = pair.target, pair
            if len(spellings) > MAX_LABELS:
                raise DijiError(
                    f"the data has over {MAX_LABELS:,} labels: name the right two columns with --columns TEXT,LABEL"
                )
        if len(spellings) < 2:
            raise DijiError(f"every text has the label {self.survey.example.target!r}: give examples of at least two")
        if lone:  # as a row of totals, a second header or a misspelling would be
            places = ", ".join(
                f"{pair.target[:40]!r} (line {pair.line})" for pair in list(lone.values())[:LABELS_NAMED]
            )
            log.warning(
                "only one text has each of these labels, so check them: %s%s",
                places,
                ", …" * (len(lone) > LABELS_NAMED),
            )
        self.labels = tuple(sorted(spellings.values(), key=lambda label: (len(label) * label.isdecimal(), label)))
        """As the data has them. `adopt` may put a model's names in their place."""
        self._numbers = {label.casefold(): number for number, label in enumerate(self.labels)}

    def adopt(self, labels: tuple[str, ...]) -> bool:
        """Use a classifier's own labels, if they cover the data's."""
        try:
            numbers = label_numbers(self.labels, labels)
        except DijiError:
            return False
        self.labels, self._numbers = labels, {label.casefold(): number for label, number in numbers.items()}
        return True

    def announce(self, display: Display) -> None:
        found, counts = self.survey, f"{self.survey.pairs:,} texts with {len(self.labels):,} labels"
        display.say("Data", f"{counts}, and {self.describe_validation()}; line {found.example.line} reads")
        display.quote("text", found.example.source)
        display.quote("label", found.example.target)

    def examples(self, reading: Reading) -> Iterator[list[Tokenised]]:
        for block in blocks(self.survey.kept()):
            encoded = zip(block, reading.tokenizer.encode([pair.source for pair in block]), strict=True)
            yield [Tokenised(pair.line, tokens, [self._numbers[pair.target.casefold()]]) for pair, tokens in encoded]

    def batches(self, checkpoint: Checkpoint, tokens: TokenPairs, recipe: Recipe) -> Batches:
        return LabelBatches(tokens, checkpoint.prompts.plain, recipe)

    def validate(self, model: Model) -> Report:
        valid = self.survey.valid
        accuracy = model.accuracy([pair.source for pair in valid], [pair.target for pair in valid]).accuracy
        pair = valid[self.shown]
        return {"accuracy": accuracy}, [
            ("text", pair.source),
            ("label", pair.target),
            ("output", model.classify(pair.source).label),
        ]
