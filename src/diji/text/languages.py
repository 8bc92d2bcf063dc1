"""Languages as people and models name them: `de`, `DE`, `deu`, `de-AT`, `deu_Latn` and `German` are all one."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from babel.core import Locale, get_global

from diji.errors import DijiError

# Codes in models' vocabularies that the Unicode CLDR does not tie to the code that people type.
_SAME_AS = {"no": "nb", "ns": "nso", "pbt": "ps", "quy": "qu", "fuv": "ff"}


@dataclass(frozen=True)
class Language:
    code: str
    script: str | None

    @property
    def name(self) -> str:
        return _names().get(self.code, self.code)


@cache
def identify(label: str) -> Language:
    """Any label gives a language; one that nobody knows just equals no other."""
    by_name = {name.lower(): code for code, name in _names().items()}
    lowered = label.strip().lower()
    lowered = lowered if lowered in _names() else by_name.get(lowered, lowered)
    code, *parts = lowered.replace("-", "_").split("_")
    code, *implied = get_global("language_aliases").get(code, code).split("_")
    code, parts, likely = _SAME_AS.get(code, code), [*parts, *implied], get_global("likely_subtags")
    usual = next((likely[key] for key in (*(f"{code}_{part.upper()}" for part in parts), code) if key in likely), "")
    return Language(code, next((part.title() for part in [*parts, *usual.split("_")[1:]] if len(part) == 4), None))


def is_known(label: str) -> bool:
    return identify(label).code in _names()


def english_name(label: str) -> str:
    if not is_known(label):
        raise DijiError(
            f"{label!r} is not a language that diji knows: give a code such as de or deu, or an English name"
        )
    return identify(label).name


def find(label: str, offered: Iterable[str]) -> str | None:
    """Which of a model's own labels stands for this language."""
    offered = sorted(offered, key=len)
    spelt = label.strip().lower().replace("-", "_")
    exact = (own for own in offered if own.lower() == spelt)
    return next(exact, None) or next((own for own in offered if identify(own) == identify(label)), None)


@cache
def _names() -> dict[str, str]:
    return dict(Locale("en").languages)
