"""Scoring translations with sacreBLEU."""

from collections.abc import Sequence
from dataclasses import dataclass

from diji.errors import DijiError
from diji.text.languages import identify

_BY_CHARACTER = {"zh": "zh", "yue": "zh", "ja": "char", "th": "char", "km": "char", "lo": "char", "my": "char"}
"""sacreBLEU's tokenizer for languages that are written without spaces."""


@dataclass(frozen=True)
class Scores:
    bleu: float
    chrf: float
    signature: str
    chrf_signature: str


def check_aligned(sources: Sequence[str], references: Sequence[str]) -> None:
    if len(sources) != len(references):
        raise DijiError(f"there are {len(sources)} source lines but {len(references)} references: they must be aligned")
    if not any(reference.strip() for reference in references):
        raise DijiError("there is nothing to evaluate: the references are empty")


def bleu_tokenizer(language: str | None) -> str | None:
    return _BY_CHARACTER.get(identify(language).code) if language else None


def score(translations: Sequence[str], references: Sequence[str], language: str | None) -> Scores:
    from sacrebleu import BLEU

    from diji.tasks.chrf import chrf

    bleu, (chrf_score, chrf_signature) = BLEU(tokenize=bleu_tokenizer(language)), chrf(translations, references)
    return Scores(
        bleu.corpus_score(translations, [references]).score, chrf_score, str(bleu.get_signature()), chrf_signature
    )
