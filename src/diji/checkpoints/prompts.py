"""How a model is told which languages to translate between."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import permutations, product
from typing import NoReturn

from diji.checkpoints.multilingual import model_for
from diji.errors import DijiError
from diji.text.languages import english_name, find, is_known

T5_LANGUAGES = ("en", "de", "fr", "ro")
"""Those that T5's vocabulary was made to spell."""


@dataclass(frozen=True)
class Framing:
    """The encoder reads `before`, the tokens of `prefix` + text, and `after`. The output starts with `forced`."""

    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    prefix: str = ""
    forced: tuple[int, ...] = ()
    source: str | None = None
    """The languages, as far as the model or the caller said."""
    target: str | None = None


@dataclass
class Prompts:
    """For a model that cannot be told any language."""

    name: str
    plain: Framing

    def for_generating(self) -> Framing:
        return self.plain

    def for_translating(self, source: str | None, target: str | None) -> Framing:
        if source or target:
            self.refuse(
                source, target, "takes no languages that diji knows how to name (leave them out, or give --prefix)"
            )
        return self.plain

    def for_training(self, source: str | None, target: str | None) -> Framing:
        """As for translating, but the languages may be new to the model."""
        with suppress(DijiError):
            return self.for_translating(source, target)
        return self.for_new_pair(source, target)

    def for_new_pair(self, source: str | None, target: str | None) -> Framing:
        return replace(self.plain, source=source, target=target)

    def typical(self) -> Framing:
        """Some way in which the model is really used."""
        for languages in (("en", "de"), (None, None)):
            with suppress(DijiError):
                return self.for_translating(*languages)
        return self.plain

    def only_target(self, source: str | None) -> str | None:
        """The target language, if the model leaves no choice."""
        with suppress(DijiError):
            return self.for_translating(source, None).target
        return None

    def directions(self) -> list[tuple[str, str]]:
        """The sources and targets that the model names, by its own labels. It may take others too."""
        return []

    @property
    def texts_may_name_target(self) -> bool:
        return False

    def typed_tag(self, text: str) -> tuple[str | None, str]:
        """The target language that a text names for itself, if the model has such tags, and the rest of the text."""
        return None, text

    def refuse(self, source: str | None, target: str | None, reason: str) -> NoReturn:
        asked = " ".join(f"{word} {label}" for word, label in (("from", source), ("to", target)) if label)
        other = model_for([label for label in (source, target) if label])
        remedy = f"{other} can" if other else "check the language codes"
        raise DijiError(f"{self.name} cannot be asked to translate {asked}: it {reason}; {remedy}")


@dataclass
class PrefixPrompts(Prompts):
    """An instruction in English before the text. With no list of `pairs`, any language can be named."""

    pairs: Mapping[tuple[str, str], str]
    instructed: bool
    """It does nothing useful without an instruction."""

    def for_translating(self, source: str | None, target: str | None) -> Framing:
        if self.pairs:
            asked = [pair for pair in self.pairs if all(map(_allows, (source, target), pair, strict=True))]
            listed = ", ".join(f"{first} to {second}" for first, second in self.pairs)
            if not asked:
                self.refuse(source, target, f"knows only {listed}")
            if len(asked) > 1:
                raise DijiError(f"{self.name} translates {listed}: choose with --from and --to (source=, target=)")
            return replace(self.plain, prefix=self.pairs[asked[0]], source=asked[0][0], target=asked[0][1])
        return self.for_new_pair(source, target)

    def for_new_pair(self, source: str | None, target: str | None) -> Framing:
        if source and target:
            prefix = f"translate {english_name(source)} to {english_name(target)}: "
            return replace(self.plain, prefix=prefix, source=source, target=target)
        if source or target or self.instructed:
            raise DijiError(f"{self.name} must be told both languages: give --from and --to (source=, target=)")
        return self.plain

    def directions(self) -> list[tuple[str, str]]:
        return list(self.pairs) or [(a, b) for a, b in permutations(T5_LANGUAGES, 2) if self.instructed]


@dataclass
class TargetTagPrompts(Prompts):
    """Marian: fixed languages, or a tag such as `>>fra<<` before the text where it has several targets."""

    sources: Collection[str]
    targets: Collection[str]
    tags: Mapping[str, int]

    def for_translating(self, source: str | None, target: str | None) -> Framing:
        if source and _closed(self.sources) and not find(source, self.sources, to_read=True):
            self.refuse(source, target, f"reads only {', '.join(self.sources)}")
        source = source or _only(self.sources)
        if not target:
            if len(self.tags) > 1:
                raise DijiError(f"{self.name} has several target languages: choose one with --to (target=)")
            return replace(self.plain, before=tuple(self.tags.values()), source=source, target=_only(self.targets))
        if tag := find(target, self.tags):
            return replace(self.plain, before=(self.tags[tag],), source=source, target=target)
        if self.tags or (self.targets and not find(target, self.targets)):
            self.refuse(source, target, f"writes only {', '.join(sorted(self.tags or self.targets))}")
        return replace(self.plain, source=source, target=target)

    def for_new_pair(self, source: str | None, target: str | None) -> Framing:
        """It can learn any source, but a target must have a tag if others do."""
        framing = self.for_translating(None, target) if self.tags else self.plain
        return replace(framing, source=source, target=target)

    def directions(self) -> list[tuple[str, str]]:
        return list(product(self.sources, self.tags or self.targets))

    @property
    def texts_may_name_target(self) -> bool:
        return bool(self.tags)

    def typed_tag(self, text: str) -> tuple[str | None, str]:
        typed = re.match(r">>([\w-]+)<<\s*", text) if self.tags else None
        return (typed[1], text[typed.end() :]) if typed else (None, text)


@dataclass
class PairTagPrompts(Prompts):
    """M2M-100 and NLLB: the source's tag goes to the encoder, and the output is made to start with the target's."""

    tags: Mapping[str, int]
    tag_last: bool = False

    def for_generating(self) -> Framing:
        raise DijiError(f"{self.name} only translates: use `diji translate` with --from and --to")

    def for_new_pair(self, source: str | None, target: str | None) -> Framing:
        return self.for_translating(source, target)  # which refuses it

    def for_translating(self, source: str | None, target: str | None) -> Framing:
        if not source or not target:
            raise DijiError(f"{self.name} must be told both languages: give --from and --to (source=, target=)")
        source_tag, target_tag = find(source, self.tags, to_read=True), find(target, self.tags)
        if not source_tag or not target_tag:
            self.refuse(source, target, f"has no tag for {target if source_tag else source}")
        framing = replace(self.plain, forced=(self.tags[target_tag],), source=source, target=target)
        tag = (self.tags[source_tag],)
        return replace(framing, after=framing.after + tag) if self.tag_last else replace(framing, before=tag)

    def directions(self) -> list[tuple[str, str]]:
        return list(product(self.tags, self.tags))


@dataclass
class TrainedPrompts(Prompts):
    """`plain` is the direction that diji trained. Any other is left to the hub model that it started from."""

    base: Prompts | None

    def for_generating(self) -> Framing:
        return self.base.for_generating() if self.base else self.plain

    def for_translating(self, source: str | None, target: str | None) -> Framing:
        own = self.plain
        if (not own.source or _allows(source, own.source, to_read=True)) and (
            not own.target or _allows(target, own.target)
        ):
            return replace(own, source=source or own.source, target=target or own.target)
        if not self.base:
            self.refuse(source, target, f"was trained on {own.source or 'some language'} to {own.target or 'another'}")
        return self.base.for_translating(source, target)

    def for_new_pair(self, source: str | None, target: str | None) -> Framing:
        return self.base.for_new_pair(source, target) if self.base else super().for_new_pair(source, target)

    def typical(self) -> Framing:
        return self.plain

    def directions(self) -> list[tuple[str, str]]:
        others, source, target = self.base.directions() if self.base else [], self.plain.source, self.plain.target
        if not source or not target:
            return others
        labels = {label for pair in others for label in pair}  # so that a language keeps one spelling
        return [(find(source, labels) or source, find(target, labels) or target), *others]

    def typed_tag(self, text: str) -> tuple[str | None, str]:
        return self.base.typed_tag(text) if self.base else (None, text)


def _allows(asked: str | None, offered: str, to_read: bool = False) -> bool:
    return not asked or find(asked, [offered], to_read) is not None


def _closed(labels: Collection[str]) -> bool:
    """False if the model names no language, or a group such as `roa` or `mul`, whose members diji cannot list."""
    return bool(labels) and all(is_known(label) and label != "mul" for label in labels)


def _only(labels: Collection[str]) -> str | None:
    return next(iter(labels)) if len(labels) == 1 and _closed(labels) else None
