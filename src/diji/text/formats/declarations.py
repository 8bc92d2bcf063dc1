"""What an HTML page says of its language, direction and encoding, which translation would make untrue."""

import re

from turbohtml import Element

from diji.text.formats.document import Document, Draft
from diji.text.formats.elements import Tree, value_of
from diji.text.languages import identify, is_known
from diji.text.markup import text_of

RIGHT_TO_LEFT = {"Adlm", "Arab", "Hebr", "Nkoo", "Syrc", "Thaa"}
_CHARSET = re.compile(r"(?<=charset=)[\w-]+", re.IGNORECASE)
_XML_ENCODING = re.compile(r"""<\?xml [^>]{0,99}encoding=["'](?!utf-8)([\w-]+)""", re.IGNORECASE)


def declare(document: Document, tree: Tree, target: str | None) -> None:
    _declare_encoding(document, tree)
    if not target or not is_known(target):
        return
    language = identify(target)
    direction = "rtl" if language.script in RIGHT_TO_LEFT else "ltr"
    for element in (element for element, translated in tree.elements if translated):
        for name in ("lang", "xml:lang"):
            if name in element.attrs:
                _set(document, tree, element, name, language.tag)
        stated = value_of(element, "dir", "ltr" if element.tag == "html" else "").lower()
        if element.tag in ("html", "body") and stated in ("ltr", "rtl") and stated != direction:
            _set(document, tree, element, "dir", direction)


def _declare_encoding(document: Document, tree: Tree) -> None:
    if found := _XML_ENCODING.match(document.text):
        document.edit(*found.span(1), "UTF-8")
    is_declared = bool(document.preamble)
    for meta in (element for element, _ in tree.elements if element.tag == "meta"):
        if "charset" in meta.attrs:
            _set(document, tree, meta, "charset", "utf-8")
        elif value_of(meta, "http-equiv").lower() == "content-type" and _CHARSET.search(value_of(meta, "content")):
            _set(document, tree, meta, "content", "text/html; charset=utf-8")
        else:
            continue
        is_declared = True
    head = next((element.source_location for element, _ in tree.elements if element.tag == "head"), None)
    if head and not is_declared:
        _, end = tree.span(head.start_tag)
        document.edit(end - 1, end, _charset_if_needed)


def _charset_if_needed(draft: Draft) -> str | None:
    """Without it, a browser may read the page as Windows-1252."""
    changed = (pieces for segment, pieces in draft.translations.items() if draft.changed(segment))
    return None if all(text_of(pieces).isascii() for pieces in changed) else '><meta charset="utf-8">'


def _set(document: Document, tree: Tree, element: Element, name: str, value: str) -> None:
    location = element.source_location
    if not location or value_of(element, name).lower() == value.lower():
        return
    if name in location.attrs:
        document.edit(*tree.span(location.attrs[name]), f'{name}="{value}"')
    else:
        start, _ = tree.span(location.start_tag)
        end = start + len(f"<{element.tag}")
        document.edit(start, end, f'{document.text[start:end]} {name}="{value}"')
