"""Languages as people and models name them: `de`, `DE`, `deu`, `de-AT`, `deu_Latn` and `German` are all one."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain

from babel.core import Locale, UnknownLocaleError, get_global

from diji.errors import DijiError

# Labels in models' files, and names in common use, that the Unicode CLDR does not tie to the language's code.
_ALIASES = {"no": "nb", "ns": "nso", "pbt": "ps", "quy": "qu", "fuv": "ff", "jap": "ja", "pob": "pt_BR", "nor": "nb"}
_OTHER_NAMES = {"bengali": "bn", "farsi": "fa", "mandarin": "zh", "slovene": "sl", "haitian": "ht", "oriya": "or"}
_READ_WITH = {"hr": "sr", "bs": "sr", "id": "ms", "yue": "zh", "nn": "nb"}
"""Models name a macrolanguage, such as `sh` or `msa`, by a code that CLDR gives to one member alone."""


@dataclass(frozen=True)
class Language:
    code: str
    script: str | None
    region: str | None

    @property
    def tag(self) -> str:
        """As in BCP 47, with the script only where the rest does not imply it: `de`, `zh-TW`, `zh-Hant`."""
        short = "-".join(filter(None, (self.code, self.region)))
        is_implied = self.script == identify(short).script
        return short if is_implied else "-".join(filter(None, (self.code, self.script, self.region)))


@lru_cache(1024)
def identify(label: str) -> Language:
    """Any label gives a language; one that nobody knows just equals no other."""
    lowered = label.strip().lower()
    lowered = lowered if lowered in _names() else _codes().get(lowered, lowered)
    code, *parts = lowered.replace("-", "_").split("_")
    code, *implied = (_ALIASES.get(code) or get_global("language_aliases").get(code, code)).split("_")
    parts, likely = [*parts, *implied], get_global("likely_subtags")
    region = next((part.upper() for part in parts if len(part) == 2), None)
    usual = likely.get(f"{code}_{region}") or likely.get(code, "")
    script = next((part.title() for part in [*parts, *usual.split("_")[1:]] if len(part) == 4), None)
    return Language(code, "Kore" if script == "Hang" else script, region)  # two names for Korean as it is written


def is_known(label: str) -> bool:
    return identify(label).code in _names()


def english_name(label: str) -> str:
    if not is_known(label):
        raise DijiError(
            f"{label!r} is not a language that diji knows: give a code such as de or deu, or an English name"
        )
    language = identify(label)
    unusual = language.script != identify(language.code).script
    return (unusual and _names().get(f"{language.code}_{language.script}")) or _names()[language.code]


def own_name(label: str) -> str | None:
    try:
        return Locale.parse(identify(label).code).get_language_name()
    except ValueError, UnknownLocaleError:
        return None


def find(label: str, offered: Iterable[str], to_read: bool = False) -> str | None:
    """Which of a model's own labels stands for this language. To read, another script or a relative will do."""
    wanted, asked = identify(label), label.strip().lower()
    offered = sorted(offered, key=lambda own: (not own.lower().startswith(f"{asked}_"), len(own)))  # apc is also ajp
    spelt = (own for own in offered if own.lower() == asked.replace("-", "_"))
    alike = [own for own in offered if (identify(own).code, identify(own).script) == (wanted.code, wanted.script)]
    regional = (own for region in (wanted.region, None) for own in alike if identify(own).region == region)
    codes = (wanted.code, _READ_WITH.get(wanted.code)) if to_read else ()
    related = (own for code in codes for own in offered if identify(own).code == code)
    return next(chain(spelt, regional, alike, related), None)


@cache
def _names() -> dict[str, str]:
    return dict(Locale("en").languages)


@cache
def _codes() -> dict[str, str]:
    return {name.lower(): code.lower() for code, name in _names().items()} | _OTHER_NAMES
