"""Languages as people and models name them: `de`, `DE`, `deu`, `de-AT`, `deu_Latn` and `German` are all one."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain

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


@lru_cache(1024)
def identify(label: str) -> Language:
    """Any label gives a language; one that nobody knows just equals no other."""
    lowered = label.strip().lower()
    lowered = lowered if lowered in _names() else _codes().get(lowered, lowered)
    code, *parts = lowered.replace("-", "_").split("_")
    code, *implied = get_global("language_aliases").get(code, code).split("_")
    code, parts, likely = _SAME_AS.get(code, code), [*parts, *implied], get_global("likely_subtags")
    usual = next((likely[key] for key in (*(f"{code}_{part.upper()}" for part in parts), code) if key in likely), "")
    script = next((part.title() for part in [*parts, *usual.split("_")[1:]] if len(part) == 4), None)
    return Language(code, "Kore" if script == "Hang" else script)  # two names for Korean as it is written


def is_known(label: str) -> bool:
    return identify(label).code in _names()


def english_name(label: str) -> str:
    if not is_known(label):
        raise DijiError(
            f"{label!r} is not a language that diji knows: give a code such as de or deu, or an English name"
        )
    return identify(label).name


def find(label: str, offered: Iterable[str], any_script: bool = False) -> str | None:
    """Which of a model's own labels stands for this language. A reader of one script may well read the other."""
    offered, wanted = sorted(offered, key=len), identify(label)
    spelt = (own for own in offered if own.lower() == label.strip().lower().replace("-", "_"))
    same = (own for own in offered if identify(own) == wanted)
    related = (own for own in offered if any_script and identify(own).code == wanted.code)
    return next(chain(spelt, same, related), None)


@cache
def _names() -> dict[str, str]:
    return dict(Locale("en").languages)


@cache
def _codes() -> dict[str, str]:
    return {name.lower(): code.lower() for code, name in _names().items()}
