"""Which of a server's directions its one glossary is for."""

import logging
from collections.abc import Sequence
from pathlib import Path

from diji.errors import DijiError
from diji.text.glossary import Glossary, glossary_languages, read_glossary
from diji.text.languages import find

log = logging.getLogger(__name__)
Pair = tuple[str, str]


def read_glossaries(path: Path, offered: Sequence[Pair]) -> dict[Pair, Glossary]:
    """For each direction whose languages the header names or, if it names none, for the first direction alone."""
    if len(named := glossary_languages(path)) > 1:
        known = {code for code in {code for pair in offered for code in pair} if find(code, named)}
        pairs = [pair for pair in offered if known.issuperset(pair)]
    else:
        pairs = list(offered[:1])
    glossaries, errors = {}, {}
    for pair in pairs:
        try:
            glossaries[pair] = read_glossary(path, *pair)
        except DijiError as error:  # read backwards, a term may have two translations
            errors[pair] = error
    if not glossaries:
        unsuited = DijiError(f"{path} suits no direction that these models offer: check its header, or add --pair")
        raise next(iter(errors.values()), unsuited)
    for pair, reason in errors.items():
        log.warning("the glossary is not used from %s to %s: %s", *pair, reason)
    log.info("the glossary is used from %s", ", ".join(" to ".join(pair) for pair in glossaries))
    return glossaries
