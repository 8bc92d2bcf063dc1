"""`diji.load`, and the model that it returns."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from diji.checkpoints.checkpoint import Checkpoint
from diji.engines.base import Engine
from diji.engines.choose import Source, open_engine
from diji.search.scheduler import Scheduler
from diji.search.settings import Request
from diji.tasks.evaluate import Scores, check_aligned, score
from diji.tasks.generate import generate
from diji.tasks.requests import Output, encode, make_request, many, settings_for
from diji.tasks.translate import Translator

if TYPE_CHECKING:
    from diji.models.transformer import Transformer

TRIAL_TEXT = (
    "The town council met on Tuesday to discuss the new bridge, which will cost 4.5 million euros. "
    "Several residents said that they had not been asked, but the mayor expects the work to begin in spring."
)
TRIAL_TOKENS = 48


def load(model: str | Path, *, device: str = "auto", precision: str = "auto", threads: int | None = None) -> "Model":
    """Open a model by its name on the Hugging Face hub, or its folder."""
    checkpoint = Checkpoint(model)
    source = Source(
        checkpoint.load_module, checkpoint.files.folder, checkpoint.fingerprint(), lambda: _trial(checkpoint)
    )
    return Model(checkpoint, open_engine(source, device, precision, threads))


def load_unsaved(checkpoint: Checkpoint, module: "Transformer", device: str, threads: int | None) -> "Model":
    """What `load` would give if the checkpoint held this module's weights."""
    source = Source(lambda _float32: module, None, "", lambda: _trial(checkpoint))
    return Model(checkpoint, open_engine(source, device, "auto", threads))


class Model:
    """Safe to call from several threads: their requests join the same running batches.

    `**search` takes any field of `SearchSettings`. A setting comes from the caller, then the checkpoint, then diji.
    """

    def __init__(self, checkpoint: Checkpoint, engine: Engine) -> None:
        self.checkpoint, self.engine = checkpoint, engine
        self.config, self.tokenizer, self.precision = checkpoint.config, checkpoint.tokenizer, engine.precision
        self.scheduler = Scheduler(engine.decoder, engine.lanes, engine.rows)

    @cached_property
    def module(self) -> "Transformer":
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
        return _one_or_many(text, lambda texts: list(self.translator(source, target, **options).stream(texts)))

    def translator(
        self,
        source: str | None = None,
        target: str | None = None,
        *,
        split: bool = True,
        plain: bool = False,
        prefix: str | None = None,
        **search: Any,
    ) -> Translator:
        """Its `stream` translates any number of texts in bounded memory.

        `plain` is bare search, with no safeguards. `prefix` goes before each sentence, in place of the model's own way
        of naming the languages.
        """
        return Translator(self.checkpoint, self.scheduler, source, target, split, plain, prefix, search)

    @overload
    def generate(self, prompt: str, **search: Any) -> Output: ...
    @overload
    def generate(self, prompt: Iterable[str], **search: Any) -> list[Output]: ...
    def generate(self, prompt: str | Iterable[str], **search: Any) -> Output | list[Output]:
        """Give the model its input whole, as for a summary or an instruction."""
        return _one_or_many(prompt, lambda prompts: generate(self.checkpoint, self.scheduler, list(prompts), search))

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
        translations = [output.text for output in outputs]
        return score(translations, references, target or self.checkpoint.prompts.only_target(source))


def _one_or_many(given: str | Iterable[str], run: Callable[[Iterable[str]], list[Output]]) -> Output | list[Output]:
    return run(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else run([given])[0]


def _trial(checkpoint: Checkpoint) -> Request:
    framing, length = checkpoint.prompts.typical(), min(TRIAL_TOKENS, checkpoint.config.max_length - 1)
    [source] = encode(checkpoint, [framing], [TRIAL_TEXT])
    forced = framing.forced or checkpoint.search_defaults.get("forced_tokens")
    ends = checkpoint.search_defaults["end_tokens"]
    settings = settings_for(checkpoint, {"max_new_tokens": length, "forced_tokens": forced, "end_tokens": ends})
    return make_request(checkpoint, source[: checkpoint.config.max_length], settings)
