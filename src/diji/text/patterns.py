"""How placeholders, addresses, code and tags are spelt."""

import re
from collections.abc import Iterable

from diji.text.words import FULL_WIDTH

PRINTF_FLAGS, PRINTF_TYPE = "-+#0'", "(?:hh|ll|[hlLqjzt])?[a-zA-Z@]"
TEMPLATE_VALUE, TEMPLATE_TAG = r"\{\{\{?[^{}]*+\}\}\}?", r"\{%[^{}]*+\}"
"""As in Jinja, Liquid and Mustache: `{{ name }}` and `{% if name %}`."""

_PRINTF = rf"[{PRINTF_FLAGS}]{{0,3}}(?:\d{{1,4}}|\*)?(?:\.(?:\d{{1,4}}|\*))?{PRINTF_TYPE}"
_NESTED = r"\{\s*\w+\s*,\s*(?:plural|select|selectordinal)\s*,(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\}"
_IN_ADDRESS = rf"[^\s<>\"“”„«»`()\[\]{FULL_WIDTH}]"
_ADDRESS_TAIL = rf"(?:{_IN_ADDRESS}|\({_IN_ADDRESS}*+\)|\[(?!/){_IN_ADDRESS}*+\])*(?<![.,;:!?'’])"
_ATTRIBUTE = r"""\s+[\w:.@-]+(?:\s*=\s*(?:"[^"]{0,200}+[^"<]*+"|'[^']{0,200}+[^'<]*+'|[^\s"'<>]++))?"""
_ENTITY = r"&(?:[A-Za-z]\w{1,30}|#x?[\da-fA-F]{1,7});"
_ESCAPE = r"\\[nrtN](?![a-z]*+\{)|\x1b\[[\d;]*+m"
_PROSE = r"[^\W\d_]++(?:[,.!?]? [^\W\d_]++(?:['’][a-z]++)?){2,}+[.!?]?"
"""Three words in brackets are a remark to translate, not a placeholder."""
_START = r"(?:(?<![A-Za-z0-9_.@/\\-])|(?<=\\[nrt])|(?<=%[sd]))"
_SCHEME = r"(?:https?|(?<![A-Za-z])[a-zA-Z][a-zA-Z+]{1,20})://"
_FOUND = re.compile(
    "|".join(
        [
            r"(?<![A-Za-z`])(?P<ticks>`{1,3}+)[^`\n]++(?P=ticks)",
            rf"(?!<{_PROSE}>)(?P<tag><(?P<closing>/?)(?P<name>[A-Za-z][\w:.-]*+|\d++)(?:{_ATTRIBUTE})*+\s*+/?>)",
            r"(?P<code_tag>\[(?P<code_closing>/?)(?P<code_name>[bius]|url|color|size|quote)(?:=[^\s\[\]]++)?\])",
            rf"(?P<point><!--[^<>]*+>|{_ENTITY}|{TEMPLATE_TAG}|{_ESCAPE}|%%)",
            rf"(?P<message>{_NESTED})|[$#%]?{TEMPLATE_VALUE}",
            rf"[$#%]?\{{(?!{_PROSE}\}})[^{{}}\n]*+\}}|<\|\w++\|>|<%[^<>\n]*+>",
            rf"%[A-Z_]{{2,}}+%|(?<!\d)%(?:\d++\$|\(\w++\)|<\w++>)?{_PRINTF}|(?<!\d)%L?\d{{1,2}}(?!\d)",
            r"(?<![A-Za-z0-9_])\$[A-Za-z_][A-Za-z0-9_]*+(?!://)",
            rf"(?:{_SCHEME}|{_START}mailto:|{_START}www\.){_IN_ADDRESS}{_ADDRESS_TAIL}",
            rf"{_START}[A-Za-z0-9._%+-]{{1,64}}+@[A-Za-z0-9-]++(?:\.[A-Za-z0-9-]++)++",
            rf"{_START}(?:[A-Za-z0-9_-]++\.)*[A-Za-z0-9_-]{{2,}}+(?<![^A-Za-z]\d)\.[a-z]{{2,4}}+(?![A-Za-z0-9_]|://|\.[A-Za-z0-9])(?:/{_ADDRESS_TAIL})?",
            rf"{_START}\d{{1,3}}(?:\.\d{{1,3}}){{3}}(?::\d++)?(?!\.?\d)",
            rf"(?<![^\s(\"'“„])(?:[A-Z]:\\|\\\\|~/|\.\.?/|/(?=[\w.-]++/)){_ADDRESS_TAIL}",
            rf"{_START}(?:[@#][A-Za-z][A-Za-z0-9_]++|--[a-z][a-z0-9-]++|_*+[A-Za-z0-9]++(?:_++[A-Za-z0-9]++)++_*+)",
            r"(?P<private>[\U00100000-\U0010ffff])",
        ]
    )
)
_MAY_HOLD_ONE = re.compile(
    r"[\x1b`<\[&{%$@#_/\\\U00100000-\U0010ffff.:-]"
    r"(?:(?<![.:-])|(?<=-)-[a-z]|(?<=\.)(?:[a-z]{2}|\d++\.\d)|(?<=www\.)|(?<=mailto:))"
)
"""A quick test. `re` skips fast to the next of a set of characters, if the pattern starts with one."""
UNNUMBERED = re.compile(rf"%{_PRINTF}|\{{(?:[:!][^{{}}]*)?\}}")
"""A program fills these by their order."""


def marks_in(text: str) -> Iterable[re.Match[str]]:
    return _FOUND.finditer(text) if _MAY_HOLD_ONE.search(text) else ()
