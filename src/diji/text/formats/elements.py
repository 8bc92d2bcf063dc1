"""HTML's tags and text as a browser reads them, each with its place in the source."""

from collections.abc import Iterator
from typing import NamedTuple

import turbohtml
from turbohtml import Element, SourceSpan, TokenType

from diji.text.formats.document import Document, line_starts
from diji.text.sentences import Span


def names(spaced: str) -> frozenset[str]:
    return frozenset(spaced.split())


VOID = names("area base br col embed hr img input link meta param source track wbr")
NOT_PROSE = names(
    "code iframe kbd listing math noembed noframes plaintext pre rp rt samp script style svg textarea tt var xmp"
)
_TAG_END = "\"'\"'>"
"""The tokenizer would drop a tag that the text ends inside, and not say where it starts."""


class Token(NamedTuple):
    type: TokenType
    start: int
    end: int
    name: str
    text: str
    source: str


class Tree:
    """`text` stands at `offset` in the document, of which it may be a part with all but the HTML blanked out."""

    def __init__(self, document: Document, text: str, offset: int = 0) -> None:
        self._text, self._offset, self._lines = text, offset, line_starts(text)
        self.elements: list[tuple[Element, bool]] = []
        """Those that the source spells out, and whether their attributes are to be translated."""
        self.translated_after: dict[int, bool] = {}
        """By a tag's start: whether the text after it is to be translated."""
        # Only inside a template do rows and cells need no table around them.
        is_rows = text.lstrip()[:3].lower() in ("<tr", "<td", "<th", "<tb")
        root = (
            turbohtml.parse_fragment(text, "template", source_locations=True)
            if is_rows
            else turbohtml.parse(text, source_locations=True, allow_declarative_shadow_roots=False)
        )
        waiting = [(child, True, 0) for child in reversed(root.children)]
        while waiting:
            node, outside, depth = waiting.pop()
            inside = self._note(document, node, outside, depth) if isinstance(node, Element) else outside
            children = reversed(node.children)
            waiting += [(child, inside, depth + 1) for child in children if not isinstance(child, turbohtml.Text)]

    def _note(self, document: Document, element: Element, outside: bool, depth: int) -> bool:
        asked = {"no": False, "yes": True, "": True}.get(value_of(element, "translate", "?").lower())
        asked = False if "notranslate" in value_of(element, "class").split() else asked
        inside = (outside if asked is None else asked) and element.tag not in NOT_PROSE
        if location := element.source_location:
            start, end = self.span(location.start_tag)
            document.check_depth(depth, start)
            self.elements.append((element, outside if asked is None else asked))
            is_foreign = element.namespace is not turbohtml.Namespace.HTML
            is_empty = element.tag in VOID or (is_foreign and document.text.endswith("/>", start, end))
            self.translated_after[start] = outside if is_empty else inside
            if location.end_tag:
                self.translated_after[self.span(location.end_tag)[0]] = outside
        return inside

    def span(self, span: SourceSpan) -> Span:
        """The library's own offsets count CRLF as one character."""
        start, end = self._lines[span.start_line - 1] + span.start_col, self._lines[span.end_line - 1] + span.end_col
        return self._offset + start, self._offset + end

    def tokens(self) -> Iterator[Token]:
        previous = None
        for token in _tokens(self._text, self._offset):
            if token.type is TokenType.TEXT and previous == (TokenType.START_TAG, "noscript"):  # given as raw text
                yield from _tokens(token.source, token.start)
            else:
                yield token
            previous = token.type, token.name


def value_of(element: Element, attribute: str, default: str = "") -> str:
    value = element.attrs.get(attribute, default) or ""
    return value if isinstance(value, str) else " ".join(value)


def _tokens(text: str, offset: int) -> Iterator[Token]:
    lines = line_starts(text)
    found = list(turbohtml.tokenize(text + _TAG_END, capture_attributes=False))
    starts = [min(lines[token.line - 1] + token.col, len(text)) for token in found]
    for token, start, end in zip(found, starts, [*starts[1:], len(text)], strict=True):
        if start < end:
            data = (token.data or "").removesuffix(_TAG_END) if token is found[-1] else token.data or ""
            yield Token(token.type, offset + start, offset + end, token.tag or "", data, text[start:end])
