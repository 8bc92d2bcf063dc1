"""HTML: pages and fragments."""

import html
import re

from turbohtml import Element, TokenType

from diji.text.formats.declarations import declare
from diji.text.formats.document import Document, Draft
from diji.text.formats.elements import VOID, Token, Tree, names, value_of
from diji.text.formats.inline import Markup, Role, Run, single_spaced
from diji.text.markup import Kind, Marked, text_of
from diji.text.patterns import TEMPLATE_TAG, TEMPLATE_VALUE
from diji.text.sentences import has_letters

BLOCKS = names(
    """address article aside audio base blockquote body button canvas caption center col colgroup datalist dd details
    dialog dir div dl dt fieldset figcaption figure footer form frame frameset h1 h2 h3 h4 h5 h6 head header hgroup hr
    html iframe label legend li link listing main menu meta nav noframes noscript object ol optgroup option p plaintext
    pre search section select summary table tbody td template textarea tfoot th thead title tr ul video xmp"""
)
"""These end a sentence. Any other element, a custom one too, is a part of one."""
UNSEEN = names("rp rt script source style wbr")
ROLES = {"a": Role.LINK, "br": Role.LINE_BREAK} | dict.fromkeys(["embed", "img", "input", "svg"], Role.PICTURE)
PROSE_ATTRIBUTES = names("alt aria-description aria-label aria-placeholder aria-roledescription placeholder title")
PROSE_ATTRIBUTE_OF = {"optgroup": "label", "option": "label", "track": "label", "th": "abbr"}
_TEMPLATE = re.compile(f"({TEMPLATE_VALUE}|{TEMPLATE_TAG})")
_PROSE_METADATA = re.compile(r"description|keywords|(og|twitter):(title|description|image:alt)", re.IGNORECASE)


def read(document: Document, target: str | None) -> None:
    tree = Tree(document, document.text)
    declare(document, tree, target)
    read_attributes(document, tree)
    run = Run(document, written)
    for token in tree.tokens():
        read_token(run, tree, token)
    run.end()


def read_token(run: Run, tree: Tree, token: Token) -> None:
    translated = tree.translated_after.get(token.start, not run.held)
    opens = token.type is TokenType.START_TAG
    kind = Kind.POINT if token.name in UNSEEN or token.name == "br" or not token.name else Kind.WORD
    if held := run.held:
        if translated:
            run.held = None
            if held.kind is not Kind.CLOSE and not opens and token.name == held.name and token.name not in BLOCKS:
                run.mark(held.kind, held.start, token.end, role=held.role)
            else:
                run.end()
    elif not translated:
        run.held = run.marked(kind if opens else Kind.CLOSE, token.start, token.end, token.name, ROLES.get(token.name))
    elif token.name in BLOCKS:
        run.end()
    elif token.type is TokenType.TEXT and not token.source.startswith("<![CDATA["):
        _read_text(run, token)
    else:
        if token.name and token.name not in VOID:
            kind = Kind.OPEN if opens else Kind.CLOSE
        run.mark(kind, token.start, token.end, token.name, ROLES.get(token.name))


def _read_text(run: Run, token: Token) -> None:
    """A template's code is kept as it is spelt, since `a > b` must not be escaped."""
    if not _TEMPLATE.search(token.source):
        run.words(token.text, token.start, token.end, token.source)
        return
    start = token.start
    for index, source in enumerate(_TEMPLATE.split(token.source)):
        if index % 2:
            run.mark(Kind.WORD if source.startswith("{{") else Kind.POINT, start, start + len(source))
        else:
            run.words(html.unescape(source), start, start + len(source), source)
        start += len(source)


def read_attributes(document: Document, tree: Tree) -> None:
    for element, translated in tree.elements:
        if translated and element.source_location:
            for name, span in element.source_location.attrs.items():
                if _is_prose(element, name) and has_letters(value := value_of(element, name)):
                    _read_attribute(document, value, *tree.span(span))


def written(pieces: Marked, draft: Draft) -> str:
    return "".join(
        draft.source(piece.start, piece.end) if isinstance(piece, Markup) else _escaped(text_of([piece]))
        for piece in pieces
    )


def _is_prose(element: Element, attribute: str) -> bool:
    if element.tag == "meta":
        name = value_of(element, "name") or value_of(element, "property")
        return attribute == "content" and bool(_PROSE_METADATA.fullmatch(name))
    if (element.tag, attribute) == ("input", "value"):  # a named button's value is sent with its form
        return value_of(element, "type").lower() in ("button", "reset", "submit") and "name" not in element.attrs
    is_listed = attribute in PROSE_ATTRIBUTES or attribute == PROSE_ATTRIBUTE_OF.get(element.tag)
    return is_listed and element.tag not in ("link", "script", "style")


def _read_attribute(document: Document, value: str, start: int, end: int) -> None:
    segment = document.segment([single_spaced(value)], start)
    name, _, spelt = document.text[start:end].partition("=")
    quote = "'" if spelt.lstrip().startswith("'") else '"'

    def write(draft: Draft) -> str | None:
        text = _escaped(text_of(draft.translations[segment])).replace(quote, html.escape(quote))
        text = re.sub(r"[\r\n]+", " ", text).replace("|", "&#124;")  # the tag may be in a Markdown table
        return f"{name}={quote}{text}{quote}" if draft.changed(segment) else None

    document.edit(start, end, write)


def _escaped(text: str) -> str:
    return html.escape(text, quote=False).replace("\xa0", "&nbsp;")
