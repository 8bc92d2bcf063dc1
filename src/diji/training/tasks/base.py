"""What preparation and the loop need of a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from diji.checkpoints.chat import ChatTemplate
from diji.checkpoints.checkpoint import Checkpoint
from diji.checkpoints.prompts import Framing
from diji.tasks.model import Model
from diji.text.columns import Languages, Wanted
from diji.text.tokenizers import Tokenizer
from diji.training.data.findings import Finding
from diji.training.data.tokens import Tokenised, TokenPairs
from diji.training.display import Display
from diji.training.sampling import Batches
from diji.training.settings import Recipe

Report = tuple[dict[str, float], list[tuple[str, str]]]
"""Scores, the one that counts most first; and labelled lines that show what the model does."""


@dataclass(frozen=True)
class Data:
    """The user's files."""

    paths: Sequence[Path]
    valid: Sequence[Path]
    wanted: Wanted
    encoding: str


@dataclass(frozen=True)
class Reading:
    """How a model reads and writes text."""

    kind: Literal["own", "json", "base"]
    tokenizer: Tokenizer
    target_tokenizer: Tokenizer
    framing: Framing
    start_token: int
    search: dict[str, Any]
    chat_template: ChatTemplate | None = None


class Task(ABC):
    """Making one surveys the data."""

    digest: str
    samples: Sequence[Sequence[str]]
    """Texts from all over the corpus: the sources and the targets, or just the one kind."""
    characters: int
    validation_size: int
    held_out: bool
    findings: list[Finding]
    languages: Languages = (None, None)
    labels: tuple[str, ...] = ()
    chats = False
    streams = False
    """Its examples are one long text, which batches cut anywhere."""

    @abstractmethod
    def __init__(self, data: Data, recipe: Recipe) -> None: ...

    @abstractmethod
    def announce(self, display: Display) -> None: ...

    @abstractmethod
    def examples(self, reading: Reading) -> Iterator[list[Tokenised]]:
        """In blocks, with no framing."""

    @abstractmethod
    def batches(self, checkpoint: Checkpoint, tokens: TokenPairs, recipe: Recipe) -> Batches: ...

    @abstractmethod
    def validate(self, model: Model) -> Report:
        """As `diji evaluate` would."""

    def describe_validation(self, unit: str = "") -> str:
        return f"{self.validation_size:,}{unit} {'held out' if self.held_out else 'given'} for validation"
