"""Which languages are on offer, and which model translates between two of them."""

import logging
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import TypedDict

from diji.errors import DijiError
from diji.server.glossaries import read_glossaries
from diji.server.settings import Settings
from diji.tasks.model import Model
from diji.tasks.translate import DEFAULTS, Translator
from diji.text.languages import english_name, find, identify, is_known

log = logging.getLogger(__name__)
TRANSLATORS_KEPT = 256
FIRST_TEXT = "Dr. Lee has <b>{count}</b> cats."


class Offer(TypedDict):
    code: str
    name: str
    targets: list[str]


def read_pair(given: str) -> tuple[str, str]:
    source, _, target = given.partition(":")
    if not source or not target:
        raise DijiError(f"--pair {given} is not a source and a target: write it as en:de")
    return source, target


class Directions:
    def __init__(self, models: Iterable[Model], settings: Settings) -> None:
        self.settings = settings
        self.models = [(model, _named(model)) for model in models if model.config.task == "translate"]
        self.targets: dict[str, dict[str, None]] = {}
        """For every language on offer, in the models' order, those that it can be translated into."""
        self.translator = lru_cache(TRANSLATORS_KEPT)(self._translator)
        for model, named in self.models:
            if not named and not settings.pairs:
                log.warning("%s names no languages: to list them, add --pair en:de", model.checkpoint.files.name)
            for source, targets in named.items():
                self.targets.setdefault(source, {}).update(targets)
        for source, target in settings.pairs:
            self.targets.setdefault(source, {})[target] = None
            self._route(source, target)  # so that a mistake shows now
        pairs = [(source, target) for source, targets in self.targets.items() for target in targets]
        for _, target in pairs:
            self.targets.setdefault(target, {})
        self.glossaries = read_glossaries(settings.glossary, pairs) if settings.glossary else {}

    def warm_up(self) -> None:
        """A model builds tables for its first text, which would hold up the event loop."""
        for model, named in self.models:
            source, targets = next(iter(named.items()), (None, [None]))
            with suppress(DijiError):  # it names no languages, but must be told them
                for future in model.translator(source, next(iter(targets))).submit([FIRST_TEXT]):
                    future.cancel()

    def offers(self) -> list[Offer]:
        return [{"code": code, "name": _name(code), "targets": list(targets)} for code, targets in self.targets.items()]

    def sources_for(self, target: str) -> list[str]:
        listed = self._listed(target)
        return [source for source, targets in self.targets.items() if listed in targets]

    def _translator(self, source: str, target: str, n_best: int) -> Translator | None:
        """None if the two are one language, which needs no model."""
        if is_known(source) and identify(source) == identify(target):
            return None
        model, languages = self._route(source, target)
        beam = max(n_best, model.checkpoint.search_defaults.get("beam", DEFAULTS["beam"])) if n_best > 1 else None
        glossary = self.glossaries.get((self._listed(source), self._listed(target)))
        return model.translator(*languages, glossary=glossary, n_best=n_best, beam=beam)

    def _listed(self, label: str) -> str:
        return find(label, self.targets) or label

    def _route(self, source: str, target: str) -> tuple[Model, tuple[str | None, str | None]]:
        """The first model that names the pair; else the first that takes it, as Flan-T5 takes any."""
        naming = [model for model, named in self.models if find(target, named.get(find(source, named) or "", ()))]
        for model in [*naming, *(model for model, _ in self.models)]:
            with suppress(DijiError):
                model.checkpoint.prompts.for_translating(source, target)
                return model, (source, target)
        if any(find(source, [one]) and find(target, [other]) for one, other in self.settings.pairs):
            for model in (model for model, named in self.models if not named):
                return model, (None, None)
        raise DijiError(f"no model here translates from {source} to {target}: see /languages")


def _named(model: Model) -> dict[str, dict[str, None]]:
    directions = model.checkpoint.prompts.directions()
    sources, targets = (_codes(dict.fromkeys(pair[side] for pair in directions)) for side in (0, 1))
    named: dict[str, dict[str, None]] = {}
    for source, target in directions:
        if sources[source] != targets[target]:
            named.setdefault(sources[source], {})[targets[target]] = None
    return named


def _codes(labels: Collection[str]) -> dict[str, str]:
    """For a model's labels, such as `deu_Latn` and `zho_Hant`, the codes that clients know: `de` and `zh-Hant`."""
    tags = {label: identify(label).tag for label in labels}
    return {label: tag if find(tag, labels) == label else label for label, tag in tags.items()}  # two may share a tag


def _name(code: str) -> str:
    if not is_known(code):
        return code
    plain = identify(code).code
    name = english_name(code)
    return name if code == plain or name != english_name(plain) else f"{name} ({code})"
