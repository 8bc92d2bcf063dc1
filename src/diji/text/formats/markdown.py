"""Markdown, and the HTML inside it."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from urllib.parse import unquote

from turbohtml import TokenType

from diji.text.formats import html
from diji.text.formats.commonmark import Event, events_of
from diji.text.formats.document import Document, Draft
from diji.text.formats.elements import Tree
from diji.text.formats.escaping import TAGS, Writer
from diji.text.formats.inline import Role, Run
from diji.text.markup import Kind, text_of
from diji.text.patterns import TEMPLATE_TAG, TEMPLATE_VALUE
from diji.text.sentences import has_letters

ATOMS = {"Code": Kind.WORD, "InlineMath": Kind.WORD, "DisplayMath": Kind.WORD, "FootnoteReference": Kind.POINT}
BREAKS = ("SoftBreak", "HardBreak")
INLINE = {"Text", "InlineHtml", "Link", "Image", *BREAKS, *ATOMS, *TAGS}
_PREFIX = re.compile(r"[ \t>]*")
_ADDRESS_START = r"\b(?:https?://|www\.)"
_ADDRESS = re.compile(rf"{_ADDRESS_START}[^\s<>]{{0,2000}}")
_MAY_BE_VERBATIM = re.compile(r"[\[{:w](?:(?<!w)|ww\.)")
_VERBATIM = re.compile(
    rf"""{_ADDRESS_START}[^\s<>]*[^\s<>.,:;!?'")\]*_~]  # GitHub makes a link of a bare address
    | !?\[[^\[\]]*\]\(\{{[^()\[]*\) | {TEMPLATE_VALUE} | {TEMPLATE_TAG}  # for site builders, as are the next three
    | \{{:[^{{}}]*\}} | \[\[[^\[\]]*\]\] | \[@[^\[\]]*\]
    | (?<![\w:]):[a-z][a-z\d_+-]*:(?!\w)  # an emoji's name""",
    re.VERBOSE,
)
_DIRECTIVE = re.compile(
    r"""(?::::|!!!\ |\?\?\?\+?\ |===\ "|\[!\w+\])[^\r\n]* | :\ +
    | (?:\{[%:{][^{}\r\n]*\}+|\[TOC\]|\[\[_TOC_\]\])[ \t]*(?![^\r\n])""",
    re.VERBOSE,
)
"""Starts a line, and tells a site builder of an admonition, a definition or the like. It is no part of a sentence."""


def read(document: Document, target: str | None) -> None:
    events = events_of(document.text)
    links = (event.data["dest_url"] for event in events if (event.name, event.edge) == ("Link", "Start"))
    anchors = _Anchors({unquote(link[1:]).lower() for link in links if link.startswith("#")})
    # An HTML block may open an element that holds Markdown, and that a later block closes.
    outline = Tree(document, _blanked(document.text, [event for event in events if event.name == "Html"], 0))
    tags = sorted(outline.translated_after)
    block, depth = None, 0
    for kind, group in groupby(events, lambda event: "inline" if event.name in INLINE else event.name):
        found = list(group)
        earlier = bisect_right(tags, found[0].start)
        if kind not in ("inline", "Html"):
            block = found[-1]
            for event in found:
                document.check_depth(depth := depth + (event.edge == "Start") - (event.edge == "End"), event.start)
        elif earlier and not outline.translated_after[tags[earlier - 1]]:
            continue
        elif kind == "Html":
            _read_html_block(document, found)
        elif block and (block.name, block.edge) != ("CodeBlock", "Start"):
            is_heading = (block.name, block.edge) == ("Heading", "Start")
            starts_a_line = block.name != "TableCell" and not (is_heading and block.start < found[0].start - 1)
            anchor = anchors.of(document, found) if is_heading and not block.data["id"] else ""
            _Inlines(document, found, Writer(starts_a_line, is_heading, anchor)).read()


class _Anchors:
    """Links within a page name a heading by its words, so a translated heading has to keep its old name."""

    def __init__(self, linked: set[str]) -> None:
        self.linked, self.seen = linked, Counter[str]()

    def of(self, document: Document, heading: list[Event]) -> str:
        parts = (one.data or document.text[one.start : one.end] for one in heading if one.name in ("Text", "Code"))
        name = re.sub(r"[^\w -]", "", "".join(parts).lower()).replace(" ", "-")
        self.seen[name] += 1
        name += f"-{self.seen[name] - 1}" if self.seen[name] > 1 else ""
        return f'<a id="{name}"></a>' if name in self.linked else ""


def _blanked(text: str, kept: Iterable[Event], start: int) -> str:
    parts = []
    for event in kept:
        # A tag of several lines may have a quotation's marks inside.
        source = re.sub(r"\n[ \t>]+(?=.)", lambda found: "\n".ljust(len(found[0])), text[event.start : event.end])
        parts += [" " * (event.start - start), source]
        start = event.end
    return "".join(parts)


def _html_tree(document: Document, events: Sequence[Event]) -> Tree:
    tree = Tree(document, _blanked(document.text, events, events[0].start), events[0].start)
    html.read_attributes(document, tree)
    return tree


def _read_html_block(document: Document, lines: list[Event]) -> None:
    tree, run = _html_tree(document, lines), Run(document, html.written)
    for index, token in enumerate(tree.tokens()):
        html.read_token(run, tree, token)
        if token.type is not TokenType.TEXT and index < 2 and not document.text[lines[0].start : token.start].strip():
            run.end()  # the first tag makes the block HTML, so it has to stay first
    run.end()


def _outside_prose(pattern: re.Pattern[str], text: str, start: int, end: int) -> list[re.Match[str]]:
    """The matches of a pattern that is slow to find nothing."""
    return list(pattern.finditer(text, start, end)) if _MAY_BE_VERBATIM.search(text, start, end) else []


def _with_whole_addresses(text: str, events: list[Event]) -> list[Event]:
    """CommonMark knows no bare addresses, and so finds emphasis in `https://example.org/__init__.py`."""
    merged: list[Event] = []
    address_end = 0
    for event in events:
        is_text = event.name == "Text" and not event.data
        inside = event.start < address_end if is_text else event.name in TAGS and event.end <= address_end
        if inside and merged[-1].name == "Text" and merged[-1].start <= event.start <= merged[-1].end:
            merged[-1] = replace(merged[-1], end=max(merged[-1].end, event.end))
        else:
            merged.append(event)
            address_end = 0
        if is_text and event.end > address_end and (starts := _outside_prose(_ADDRESS, text, event.start, event.end)):
            address_end = whole.end() if (whole := _ADDRESS.match(text, starts[-1].start())) else 0
    return merged


def _is_its_own_label(link: Event) -> bool:
    return link.data["link_type"].startswith(("Shortcut", "Collapsed"))


class _Inlines:
    """The content of one paragraph, heading or cell."""

    def __init__(self, document: Document, events: list[Event], writer: Writer) -> None:
        self.document, self.text = document, document.text
        self.events = _with_whole_addresses(document.text, events)
        self.runs = [Run(document, writer)]
        """The block's own, and one for the description of each image that is open."""
        self.links: list[Event] = []
        self.done = events[0].start - 1
        self.skipped = range(0)
        tags = [event for event in events if event.name == "InlineHtml"]
        self.tree = _html_tree(document, tags) if tags else None
        self.tokens = {token.start: token for token in self.tree.tokens()} if self.tree else {}

    def read(self) -> None:
        self._start_line(self.events[0].start)
        for event, following in zip(self.events, [*self.events[1:], None], strict=True):
            if event.start in self.skipped and event.name == "Text" and not event.data:
                event = replace(event, start=min(self.skipped.stop, event.end))
            elif event.start in self.skipped:
                continue
            if event.name in BREAKS:
                self._break(event, following)
            elif event.name in ("Link", "Image"):
                self._open_link(event) if event.edge == "Start" else self._close_link(self.links.pop())
            elif event.name == "Text":
                self._words(event)
            else:
                self._markup(event)
        self.runs[0].end()

    def _start_line(self, start: int) -> None:
        if not self.links and (found := _DIRECTIVE.match(self.text, start)):
            self.runs[0].end()
            self.skipped = range(start, found.end())

    def _mark(self, kind: Kind, start: int, end: int, name: str = "", role: Role | None = None) -> None:
        self.runs[-1].mark(kind, start, end, name, role)
        self.done = end

    def _break(self, event: Event, following: Event | None) -> None:
        """It takes in the spaces before it, and the next line's indentation and quotation marks."""
        prefix = _PREFIX.match(self.text, event.end)
        end = prefix.end() if prefix else event.end
        end = min(end, following.start) if following and following.edge != "End" else end
        start = max(self.done, self.skipped.stop)
        if event.name == "HardBreak":
            self._mark(Kind.POINT, start, end, role=Role.LINE_BREAK)
        else:
            self.runs[-1].words(" ", start, end)
        self.done = end
        self._start_line(end)

    def _words(self, event: Event) -> None:
        run, start = self.runs[-1], event.start
        if self.text[start - 1 : start] == "\\" and start > self.done:  # an escape is not in its character's span
            run.words(self.text[start], start - 1, start + 1)
            start += 1
        if event.data:
            run.words(event.data, start, event.end)
        else:
            for found in _outside_prose(_VERBATIM, self.text, start, event.end):
                run.words(self.text[start : found.start()], start, found.start())
                run.mark(Kind.WORD, *found.span())
                start = found.end()
            run.words(self.text[start : event.end], start, event.end)
        self.done = event.end

    def _markup(self, event: Event) -> None:
        if event.name in TAGS:
            width = 1 + (event.name == "Strong" or self.text.startswith("~~", event.start))
            if event.edge == "Start":
                self._mark(Kind.OPEN, event.start, event.start + width, event.name)
            else:
                self._mark(Kind.CLOSE, event.end - width, event.end, event.name)
        elif self.tree and (token := self.tokens.get(event.start)) and event.name == "InlineHtml":
            html.read_token(self.runs[-1], self.tree, token._replace(end=event.end))
            self.done = event.end
        else:
            self._mark(ATOMS.get(event.name, Kind.POINT), event.start, event.end)

    def _open_link(self, link: Event) -> None:
        is_code = _is_its_own_label(link) and not has_letters(re.sub(r"`[^`]*`", "", link.data["id"]))
        if is_code or link.data["link_type"] in ("Autolink", "Email"):
            self._mark(Kind.WORD, link.start, link.end)
            self.skipped = range(link.start, link.end)
            return
        self.links.append(link)
        if link.name == "Link":
            self._mark(Kind.OPEN, link.start, link.start + 1, link.name, Role.LINK)
        else:
            self.runs.append(Run(self.document, Writer()))
            self.runs[-1].held, self.done = self.runs[-2].held, link.start + len("![")

    def _close_link(self, link: Event) -> None:
        start, end = self.done, link.end
        if link.name == "Link":
            self._mark(Kind.CLOSE, start, end, link.name, Role.LINK)
        else:
            self.runs.pop().end()
            self._mark(Kind.WORD, link.start, end, role=Role.PICTURE)
        if self.runs[-1].held:
            return
        if link.data["link_type"] == "Inline":
            self._read_title(link)
        elif _is_its_own_label(link):
            self.document.edit(start, end, lambda draft: f"][{link.data['id']}]" if draft.is_changed else None)

    def _read_title(self, link: Event) -> None:
        title, end = link.data["title"], link.end - len('")')
        if not has_letters(title) or self.text[end - len(title) : end] != title or "\n" in title:
            return
        segment = self.document.segment([title], end)

        def write(draft: Draft) -> str | None:
            text = re.sub(r"""[\\"'()&|]""", r"\\\g<0>", " ".join(text_of(draft.translations[segment]).split()))
            return text if draft.changed(segment) else None

        self.document.edit(end - len(title), end, write)
