"""A model's chat template, which is a stranger's program, and so runs in Jinja's sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedEnvironment

from diji.errors import DijiError
from diji.text.documents import Message, is_conversation
from diji.text.tokenizers import JsonTokenizer

PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}:\n{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' else '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)
"""For a model that diji teaches to chat, and that had no template."""
MOST_ADDED = 100_000
"""Characters that a template may add to a conversation, besides a thousand for each message."""


class _GenerationTag(Extension):
    """transformers marks replies with {% generation %}, which prints its body as it is."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's own bounds `range`. This also bounds the operators that make a huge value from a short expression."""

    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        sizes = [abs(side) if isinstance(side, int | float) else len(side) for side in (left, right)]
        if sizes[0] * sizes[1] > (MOST_ADDED if operator == "*" else 1000):
            raise jinja2.TemplateError(f"it makes too large a value with {operator}")
        return SandboxedEnvironment.default_binop_table[operator](left, right)


class ChatTemplate:
    def __init__(self, source: str, tokenizer: JsonTokenizer, special_tokens: Mapping[str, str], name: str) -> None:
        self.source, self.tokenizer, self.special_tokens, self.name = source, tokenizer, special_tokens, name
        environment = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag])
        environment.filters["tojson"] = lambda value, ensure_ascii=False, **style: json.dumps(
            value, ensure_ascii=ensure_ascii, **style
        )
        environment.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
        try:
            self._template = environment.from_string(source)
        except (jinja2.TemplateError, RecursionError) as error:
            raise DijiError(f"the chat template of {name} is not valid Jinja ({error}): mend it") from None

    def end_tokens(self, stated: Sequence[int]) -> list[int]:
        """Some checkpoints name the token that ends a turn in their tokenizer alone."""
        turn_end = self.tokenizer.id_of(self.special_tokens.get("eos_token", ""))
        return list(dict.fromkeys([*stated] if turn_end is None else [*stated, turn_end]))

    def encode(self, messages: Sequence[Message], for_reply: bool = True) -> list[int]:
        """The template's special tokens are tokens, and the same characters in a message are text."""
        _check_conversation(messages)
        swapped = self.tokenizer.marking.swapped
        hidden = [{key: swapped(message[key]) for key in ("role", "content")} for message in messages]
        room, parts = MOST_ADDED + sum(1000 + 2 * len(message["content"]) for message in hidden), []
        try:
            given = {"messages": hidden, "add_generation_prompt": for_reply, "tools": None, "documents": None}
            for part in self._template.generate({**given, **self.special_tokens}):
                parts.append(part)
                if (room := room - len(part)) < 0:
                    _refuse("it writes far more than the conversation holds")
        except Exception as error:  # a template can raise anything
            raise DijiError(f"the chat template of {self.name} refused this conversation: {error}") from None
        return self.tokenizer.marking.encode(swapped("".join(parts)))


def _check_conversation(messages: object) -> None:
    if not is_conversation(messages):
        raise DijiError('a conversation is a list of messages such as {"role": "user", "content": "Hello"}')


def _refuse(reason: str) -> NoReturn:
    raise jinja2.TemplateError(reason)
