"""The pairs in a TMX translation memory."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from diji.errors import DijiError
from diji.text.columns import Wanted
from diji.text.languages import find
from diji.text.lines import opened

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"


def translation_units(path: Path, wanted: Wanted) -> Iterator[tuple[int, str, str]]:
    """Each with its number. Those that lack either language are passed over: a memory of several has many."""
    if not wanted.source or not wanted.target:
        raise DijiError(f"{path} is a translation memory: choose its two languages with --from and --to")
    seen: set[str] = set()
    units, found, body = 0, False, None
    try:
        with opened(path) as file:
            for event, element in ElementTree.iterparse(file, ("start", "end")):
                if event == "start" and element.tag == "body":
                    body = element
                elif event == "end" and element.tag == "tu" and body is not None:
                    texts = {
                        variant.get(_XML_LANG) or variant.get("lang", ""): "".join(segment.itertext())
                        for variant in element.iter("tuv")
                        for segment in variant.iter("seg")
                    }
                    units, seen = units + 1, seen | texts.keys()
                    source, target = find(wanted.source, texts), find(wanted.target, texts)
                    if source and target and source != target:
                        found = True
                        yield units, texts[source], texts[target]
                    body.clear()
    except DijiError:
        raise
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DijiError(f"{path} is not valid TMX ({error}): export it again, as UTF-8") from None
    if not found:
        has = ", ".join(sorted(seen)) or "no languages"
        raise DijiError(f"{path} has no unit in both {wanted.source} and {wanted.target}: it has {has}")
