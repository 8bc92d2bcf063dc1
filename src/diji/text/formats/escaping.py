"""Writing translated text into Markdown, where it must stay text."""

import re
from dataclasses import dataclass

from diji.text.formats.commonmark import as_html
from diji.text.formats.document import Draft
from diji.text.formats.inline import Markup, Role, has_role
from diji.text.markup import Kind, Marked, text_of

TAGS = {"Emphasis": "em", "Strong": "strong", "Strikethrough": "del"}
_ANYWHERE = r"[\\`\[\]|]|(?<! )[*~]|[*~](?! )|(?<![^\W_])_|_(?![^\W_])|<(?! )|&(?=#?\w*(?:;|$))|!$"
_MAY_BE_SPECIAL = re.compile(r"[\\`\[\]|*~_<&!$]")
_AT_LINE_START = re.compile(r"^(?:\d+(?=[.)](?: |$))|(?=[-+=#>:]))")
_HEADING_END = re.compile(r"(?<![^\s#])#$|\}$")
_LOOSE_TILDES = re.compile(r"[^\W_]~~(?:_|[^\w\s]+\S)|(?:_|[^\w\s])~~[^\W_]")
"""pulldown-cmark lets these strike text out, but other parsers do not."""
_JOINS = re.compile(r"``|\$\$|\]\[|\n<[!?]")
"""Marks that would be read as something else if they touched."""


@dataclass(frozen=True)
class Writer:
    starts_a_line: bool = False
    is_heading: bool = False
    ending: str = ""

    def __call__(self, pieces: Marked, draft: Draft) -> str:
        """Emphasis is written as HTML where its new neighbours would undo asterisks, as in `**“this”**one`."""
        parts = self._parts(pieces, draft)
        with_tags = [
            f"<{'/' * (piece.kind is Kind.CLOSE)}{TAGS[piece.name]}>"
            if isinstance(piece, Markup) and piece.name in TAGS and piece.kind is not Kind.POINT
            else part
            for piece, part in zip(pieces, parts, strict=True)
        ]
        usual, safe = "".join(parts), "".join(with_tags)
        holds = usual == safe or (as_html(usual) == as_html(safe) and not _LOOSE_TILDES.search(usual))
        return (usual if holds else safe) + self.ending

    def _parts(self, pieces: Marked, draft: Draft) -> list[str]:
        dollars = text_of(pieces).count("$")
        special = re.compile(_ANYWHERE + r"|\$" * (dollars > 1))
        parts: list[str] = []
        before = "\n" * self.starts_a_line
        for index, piece in enumerate(pieces):
            previous, is_last = pieces[index - 1] if index else None, index + 1 == len(pieces)
            if isinstance(piece, Markup):
                part = draft.source(piece.start, piece.end)
                has_moved = not isinstance(previous, Markup) or previous.end != piece.start
                if piece.role is Role.LINE_BREAK and "\n" in part and (is_last or (before == "\n" and has_moved)):
                    part = "<br>"  # an empty line would end the paragraph
                elif has_moved and not isinstance(previous, str) and _JOINS.match(before + part[:2]):
                    part = "<wbr>" + part
            else:
                part = text_of([piece])
                part = special.sub(r"\\\g<0>", part) if _MAY_BE_SPECIAL.search(part) else part
                part = self._escaped(part, before, index == 1, is_last)
            parts.append(part)
            before = "\n" if has_role(piece, Role.LINE_BREAK) and not part.startswith("<") else part[-1:]
        return parts

    def _escaped(self, text: str, before: str, is_second: bool, is_last: bool) -> str:
        """What is special only in some places."""
        if is_last and text.endswith("\\"):
            text = text[:-2] + "&#92;"  # doubled, it would still escape the bar that ends a cell
        if self.is_heading:
            text = text.replace("\\|", "&#124;")  # above a line of dashes, a bar can make a table
            text = _HEADING_END.sub(lambda found: f"&#{ord(found[0])};", text) if is_last else text
        if before == "\n":
            return _AT_LINE_START.sub(r"\g<0>\\", text)
        return "\\" + text if before == "]" and (text[0] == "(" or (text[0] == ":" and is_second)) else text
