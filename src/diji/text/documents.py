"""What a language model reads: plain text, or JSON Lines with a text or a conversation on each line."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from diji.errors import DijiError
from diji.text.corpus import each_encoding, is_json_lines
from diji.text.lines import read_lines
from diji.text.records import json_records, text_field
from diji.text.tokenizers import Tokenizer

Message = Mapping[str, str]
BLOCK_CHARACTERS = 256
"""Plain text comes in blocks of about this much."""
ROLES = ("system", "user", "assistant")
_STRETCH = re.compile(rf".{{1,{BLOCK_CHARACTERS}}}(?=$| \S)|.{{{BLOCK_CHARACTERS}}}", re.DOTALL)
"""Of a line: the rest, or up to a word, or else as much as fits."""


class Document(NamedTuple):
    line: int
    content: str | list[Message]
    whole: bool = True
    """False for a part of a plain text, which the next goes on with."""

    @property
    def texts(self) -> list[str]:
        return [self.content] if isinstance(self.content, str) else [message["content"] for message in self.content]


def read_documents(paths: Sequence[Path], encoding: str = "utf-8") -> Iterator[Document]:
    for path, name in zip(paths, each_encoding(encoding, len(paths)), strict=True):
        lines = read_lines(path, name)
        yield from _records(path, lines) if is_json_lines(path) else _blocks(lines)


def is_conversation(messages: object) -> bool:
    def is_message(message: object) -> bool:
        return isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))

    return isinstance(messages, list | tuple) and bool(messages) and all(map(is_message, messages))


def tokens_of(documents: Sequence[Document], tokenizer: Tokenizer, ends: Sequence[int]) -> list[list[int]]:
    """Of texts. A whole one gets the first of `ends`; a block gets no space before it, as a text's start may."""
    going_on = [not one.whole and (one.line > 1 or one.texts[0].startswith(" ")) for one in documents]
    [lead, *encoded] = tokenizer.encode(
        ["\n", *("\n" * flag + one.texts[0] for one, flag in zip(documents, going_on, strict=True))]
    )
    for index in (index for index, flag in enumerate(going_on) if flag):
        apart = encoded[index][: len(lead)] == lead
        encoded[index] = encoded[index][len(lead) :] if apart else tokenizer.encode(documents[index].texts)[0]
    return [[*tokens, *ends[: one.whole]] for tokens, one in zip(encoded, documents, strict=True)]


def _blocks(lines: Iterator[str]) -> Iterator[Document]:
    first, block, size = 1, list[str](), 0
    for number, line in enumerate(lines, 1):
        for index, stretch in enumerate(_STRETCH.findall(line) or [""]):
            # A tokenizer joins a line end to the white space after it, so a block seldom starts between the two.
            if size >= BLOCK_CHARACTERS * (1 if index or stretch[:1].strip() else 4):
                yield Document(first, "".join(block), whole=False)
                first, block, size = number, [], 0
            block.append(stretch)
            size += len(stretch)
        block.append("\n")
        size += 1
    if block:
        yield Document(first, "".join(block), whole=False)


def _records(path: Path, lines: Iterator[str]) -> Iterator[Document]:
    for line, record in json_records(path, lines):
        record = {key.strip().lower(): value for key, value in record.items()}
        if "messages" not in record:
            yield Document(line, text_field(path, line, record, "text"))
        elif is_conversation(record["messages"]):
            messages: list[Message] = [
                {"role": message["role"].strip().lower(), "content": text_field(path, line, message, "content")}
                for message in record["messages"]
            ]
            if any(message["role"] not in ROLES for message in messages) or any(
                one.get("tool_calls") for one in record["messages"]
            ):
                raise DijiError(
                    f"{path}, line {line}, has tool calls, or another role than {', '.join(ROLES)}: mend or remove it"
                )
            if not any(message["role"] == "assistant" for message in messages[1:]):
                raise DijiError(f'{path}, line {line}, has no reply with the role "assistant": mend or remove it')
            yield Document(line, messages)
        else:
            raise DijiError(
                f'{path}, line {line}: "messages" must be a list of objects, each with a "role" and a "content"'
            )
