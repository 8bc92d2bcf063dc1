"""`diji.load`, and the model that it returns."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from diji.checkpoints.checkpoint import Checkpoint
from diji.collector import seldom_collecting
from diji.engines.base import Engine
from diji.engines.choose import Source, open_engine
from diji.errors import DijiError
from diji.search.decoder import Floats
from diji.search.settings import Request, make_settings
from diji.tasks import encoders
from diji.tasks.accuracy import Accuracy, label_numbers
from diji.tasks.encoders import Candidate, Classification
from diji.tasks.evaluate import Scores, check_aligned, score
from diji.tasks.generate import Generation, begin, generate
from diji.tasks.likelihood import Likelihood, likelihood
from diji.tasks.requests import Output, check_ids, check_text, encode, make_request, many, settings_for
from diji.tasks.translate import Translator
from diji.text.documents import Document, Message, is_conversation
from diji.text.glossary import GlossaryLike

if TYPE_CHECKING:
    from diji.models.build import Network
    from diji.tasks.chat import Chat
    from diji.tasks.documents import TranslatedDocument


TRIAL_TEXT = (
    "The town council met on Tuesday to discuss the new bridge, which will cost 4.5 million euros. "
    "Several residents said that they had not been asked, but the mayor expects the work to begin in spring."
)
TRIAL_TOKENS = 48
"""What a translator writes for it. Other models only read, and so get more to read."""
MORE_TRIAL_TEXT = (
    " The old bridge was built in 1887, when most goods still came up the river by boat, and it was never meant to"
    ' carry lorries. "We have patched it every winter for twenty years," said one engineer, "and we cannot go on'
    ' like that."\n\nWater boils at a lower temperature on a mountain, because the air there presses on it less. That'
    " is why rice takes longer to cook at high altitude. If you don't have a pressure cooker, add a little more water"
    " and wait ten minutes."
)


def load(model: str | Path, *, device: str = "auto", precision: str = "auto", threads: int | None = None) -> Model:
    """Open a model by its name on the Hugging Face hub, or its folder."""
    checkpoint = Checkpoint(model)
    # A translator's trial writes token by token, and would read lazy weights again for each.
    lazily = None if checkpoint.config.task == "translate" else partial(checkpoint.load_module, lazily=True)
    folder, fingerprint = checkpoint.files.folder, checkpoint.fingerprint()
    trial, recordable = partial(_trial, checkpoint), _is_recordable(checkpoint)
    source = Source(checkpoint.load_module, folder, fingerprint, trial, lazily, recordable, checkpoint.files.name)
    return Model(checkpoint, open_engine(source, device, precision, threads))


def load_unsaved(checkpoint: Checkpoint, module: Network, device: str, precision: str, threads: int | None) -> Model:
    """What `load` would give if the checkpoint held this module's weights."""
    import torch

    source = Source(
        lambda dtype: module.to(getattr(torch, dtype)),
        None,
        "",
        lambda: _trial(checkpoint),
        None,
        _is_recordable(checkpoint),
    )
    return Model(checkpoint, open_engine(source, device, precision, threads))


class Model:
    """Safe to call from several threads: their requests join the same running batches.

    `**search` takes any field of `SearchSettings`. A setting comes from the caller, then the checkpoint, then diji.
    """

    def __init__(self, checkpoint: Checkpoint, engine: Engine) -> None:
        self.checkpoint, self.engine = checkpoint, engine
        self.config, self.tokenizer, self.precision = checkpoint.config, checkpoint.tokenizer, engine.precision
        self.scheduler = engine.scheduler()

    @cached_property
    def module(self) -> Network:
        """The model as a float32 PyTorch module. It is a copy of its own: changing it changes no translation."""
        return self.checkpoint.load_module()

    @overload
    def translate(self, text: str, source: str | None = ..., target: str | None = ..., **options: Any) -> Output: ...
    @overload
    def translate(
        self, text: Iterable[str], source: str | None = ..., target: str | None = ..., **options: Any
    ) -> list[Output]: ...
    def translate(
        self, text: str | Iterable[str], source: str | None = None, target: str | None = None, **options: Any
    ) -> Output | list[Output]:
        """One result for a string, and a list for a list. The options are those of `translator`."""
        with seldom_collecting():
            return _one_or_many(text, lambda texts: list(self.translator(source, target, **options).stream(texts)))

    def translator(
        self,
        source: str | None = None,
        target: str | None = None,
        *,
        split: bool = True,
        plain: bool = False,
        prefix: str | None = None,
        glossary: GlossaryLike | None = None,
        **search: Any,
    ) -> Translator:
        """Its `stream` translates any number of texts in bounded memory.

        `plain` is bare search, with no safeguards. `prefix` goes before each sentence, in place of the model's own way
        of naming the languages. `glossary` is a table's path, or a dictionary from terms to their translations.
        """
        self._check_can("translate")
        return Translator(self.checkpoint, self.scheduler, source, target, split, plain, prefix, glossary, search)

    def translate_document(
        self, text: str, format: str, source: str | None = None, target: str | None = None, **options: Any
    ) -> TranslatedDocument:
        """`format` is `html`, `markdown`, `srt` or `po`. The options are those of `translator`."""
        from diji.tasks.documents import translate_document

        return translate_document(self.translator(source, target, **options), text, format)

    @overload
    def generate(self, prompt: str, **search: Any) -> Output: ...
    @overload
    def generate(self, prompt: Iterable[str], **search: Any) -> list[Output]: ...
    def generate(self, prompt: str | Iterable[str], **search: Any) -> Output | list[Output]:
        """Continue a prompt or, with an encoder, answer it. Several prompts run together."""
        self._check_can("generate", "translate")
        return _one_or_many(prompt, lambda prompts: generate(self.checkpoint, self.scheduler, list(prompts), search))

    def stream(self, prompt: str, **search: Any) -> Generation:
        """As `generate`. Iterate over the result for the text as it is written; its `output` then has the rest."""
        self._check_can("generate", "translate")
        return begin(self.checkpoint, self.scheduler, [prompt], search, streams=True)[0]

    def chat(self, system: str | None = None, **search: Any) -> Chat:
        """A new conversation, in the model's own template."""
        from diji.tasks.chat import Chat

        self._check_can("generate")
        first: list[Message] = [] if system is None else [{"role": "system", "content": check_text(system)}]
        return Chat(self.checkpoint, self.scheduler, first, search)

    def embed(self, text: str | Iterable[str]) -> Floats:
        """`(texts, width)`, or `(width,)` for a string. A text that is too long loses its end, with a warning."""
        self._check_can("embed", "fill", "classify")
        if isinstance(text, str):
            return self.embed([text])[0]
        groups = list(encoders.embed(self.checkpoint, self.engine, text))
        return np.concatenate(groups) if groups else self.embed([""])[:0]

    @overload
    def classify(self, text: str) -> Classification: ...  # type: ignore[overload-overlap]
    @overload
    def classify(self, text: Iterable[str]) -> list[Classification]: ...
    def classify(self, text: str | Iterable[str]) -> Classification | list[Classification]:
        return _one_or_many(text, lambda texts: list(self.classifications(texts)))

    def classifications(self, texts: Iterable[str], first: int = 1) -> Iterator[Classification]:
        """As `classify`, for any number of texts in bounded memory. A warning numbers them from `first`."""
        self._check_can("classify")
        return encoders.classify(self.checkpoint, self.engine, texts, first)

    def accuracy(self, texts: Iterable[str], labels: Iterable[str | int]) -> Accuracy:
        """`labels` are the model's names for them, or their numbers."""
        self._check_can("classify")
        texts, given = list(many(texts)), [str(label).strip() for label in labels]
        if not texts or len(texts) != len(given):
            raise DijiError(
                f"there are {len(texts)} texts and {len(given)} labels: give one for each, and at least one"
            )
        names, numbers = self.config.labels, label_numbers(given, self.config.labels)
        right = sum(
            result.label == names[numbers[label]]
            for result, label in zip(self.classifications(texts), given, strict=True)
        )
        return Accuracy(right / len(texts), len(texts))

    def likelihood(self, documents: str | Iterable[str | list[Message] | Document]) -> Likelihood:
        """The loss and perplexity on one text, or on several texts or conversations."""
        if self.config.task != "fill":
            self._check_can("generate")
        if isinstance(documents, str):
            documents = [Document(1, check_text(documents), whole=False)]
        return likelihood(self.checkpoint, self.engine, starmap(_as_document, enumerate(documents, 1)))

    def fill(self, text: str, count: int = 5) -> list[list[Candidate]]:
        """For each `[MASK]` or `<mask>` in the text, its likeliest tokens."""
        self._check_can("fill")
        return encoders.fill(self.checkpoint, self.engine, text, count)

    def _check_can(self, job: str, *other_tasks: str) -> None:
        if (task := self.config.task) not in (job, *other_tasks):
            raise DijiError(f"{self.checkpoint.files.name} cannot {job}: it is a model for `diji {task}`")

    def evaluate(
        self,
        sources: Iterable[str],
        references: Iterable[str],
        source: str | None = None,
        target: str | None = None,
        *,
        split: bool = False,
        watch: Callable[[Iterator[Output]], Iterable[Output]] = iter,
        **options: Any,
    ) -> Scores:
        """sacreBLEU and chrF. Each line is translated whole unless `split=True`. `watch` wraps the results' stream."""
        sources, references = list(many(sources)), list(many(references))
        check_aligned(sources, references)
        outputs = watch(self.translator(source, target, split=split, **options).stream(sources))
        with seldom_collecting():
            translations = [output.text for output in outputs]
        return score(translations, references, target or self.checkpoint.prompts.only_target(source))


def _is_recordable(checkpoint: Checkpoint) -> bool:
    return checkpoint.config.architecture == "transformer"


def _one_or_many[Result](
    given: str | Iterable[str], run: Callable[[Iterable[str]], list[Result]]
) -> Result | list[Result]:
    return run(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else run([given])[0]


def _as_document(number: int, given: Any) -> Document:
    return (
        given
        if isinstance(given, Document)
        else Document(number, given if is_conversation(given) else check_text(given))
    )


def _trial(checkpoint: Checkpoint) -> Request:
    if checkpoint.config.task != "translate":
        [tokens] = encode(checkpoint, [checkpoint.prompts.plain], [TRIAL_TEXT + MORE_TRIAL_TEXT])
        check_ids(checkpoint, tokens := tokens[: checkpoint.config.max_length])
        sides = ([], tokens) if checkpoint.config.decoder_layers else (tokens, [])
        return Request(*sides, make_settings(), limit=0)
    framing, length = checkpoint.prompts.typical(), min(TRIAL_TOKENS, checkpoint.config.max_length - 1)
    [source] = encode(checkpoint, [framing], [TRIAL_TEXT])
    forced = framing.forced or checkpoint.search_defaults.get("forced_tokens")
    ends = checkpoint.search_defaults["end_tokens"]
    settings = settings_for(checkpoint, {"max_new_tokens": length, "forced_tokens": forced, "end_tokens": ends})
    return make_request(checkpoint, source[: checkpoint.config.max_length], settings)
