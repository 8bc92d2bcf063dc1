"""Reading and writing files of lines, in bounded memory."""

import codecs
import gzip
import io
import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TextIO, cast

import webencodings

from diji.errors import DijiError

MAX_LINE, MAX_DOCUMENT = 1_000_000, 20_000_000
"""Characters."""
READ_BYTES = 1 << 16
NAME_THE_ENCODING = "save it as UTF-8, or name its encoding, as in --encoding windows-1252 or --encoding gbk"


class EncodingError(DijiError):
    """A file is not in the encoding that it was said to be in."""

    def __init__(self, cause: str, remedy: str = NAME_THE_ENCODING) -> None:
        super().__init__(cause, remedy)
        self.cause = cause

    def __str__(self) -> str:
        return ": ".join(self.args)


def read_lines(path: Path | None, encoding: str = "utf-8") -> Iterator[str]:
    return (line for lines in read_available(path, encoding) for line in lines)


def read_text(path: Path | None, encoding: str = "utf-8") -> str:
    """A whole file as one input, without its last line end."""
    lines, size = [], 0
    for line in read_lines(path, encoding):
        lines.append(line)
        if (size := size + len(line) + 1) > MAX_LINE:
            raise DijiError(f"{path or 'standard input'} is longer than {MAX_LINE:,} characters: shorten it")
    return "\n".join(lines)


def read_document(path: Path | None, encoding: str = "utf-8") -> str:
    """A whole file, with its own line ends and byte-order mark."""
    texts, size = [], 0
    for text in _decoded(path, encoding, keep_mark=True):
        texts.append(text)
        if (size := size + len(text)) > MAX_DOCUMENT:
            raise DijiError(f"{path or 'standard input'} is longer than {MAX_DOCUMENT:,} characters: break it up")
    return "".join(texts)


def read_available(path: Path | None, encoding: str = "utf-8") -> Iterator[list[str]]:
    """The lines of a file, gzipped or not, or of standard input: as many at a time as have arrived.

    In a file that has an LF, only LF and CRLF end a line, so a stray CR or U+2028 cannot put two files out of step.
    A byte-order mark overrides `encoding`.
    """
    name, count, rest = str(path or "standard input"), 0, ""
    for text in _decoded(path, encoding):
        *lines, rest = (rest + text).split("\n")
        if len(lines[0] if lines else rest) > MAX_LINE:
            raise DijiError(f"{name}, line {count + 1}, is longer than {MAX_LINE:,} characters: break it up")
        count += len(lines)
        yield [line.removesuffix("\r") for line in lines]
    if not count and rest.count("\r") > 1:  # as old Macs, and Excel's "CSV (Macintosh)", save files
        yield rest.removesuffix("\r").split("\r")
    elif rest:
        yield [rest.removesuffix("\r")]


def _decoded(path: Path | None, encoding: str, keep_mark: bool = False) -> Iterator[str]:
    name, count = str(path or "standard input"), 0
    if webencodings.lookup(encoding) is None:
        raise DijiError(f"unknown encoding {encoding!r}: use a name such as utf-8, windows-1252, gbk or shift_jis")
    try:
        with opened(path) as file:
            first = file.read1(READ_BYTES)
            if keep_mark and first.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                yield "\ufeff"
            blocks = chain([first], iter(lambda: file.read1(READ_BYTES), b"") if first else [])
            for text in webencodings.iter_decode(blocks, encoding, errors="strict")[0]:
                if "\0" in text:
                    raise DijiError(f"{name} holds NUL bytes: give a text file or, for UTF-16, --encoding utf-16le")
                count += text.count("\n")
                yield text
    except UnicodeDecodeError as error:
        line = count + 1 + error.object[: error.start].count(b"\n")
        raise EncodingError(f"{name}, line {line}, is not {error.encoding} text") from None


@contextmanager
def opened(path: Path | None) -> Iterator[io.BufferedIOBase]:
    """The bytes of a file, gzipped or not, or of standard input."""
    try:
        if path is None:
            file: io.BufferedIOBase = os.fdopen(os.dup(0), "rb")
        else:
            file = gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # noqa: SIM115
        with file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise DijiError(
            f"cannot read {path or 'standard input'}: {getattr(error, 'strerror', None) or error}"
        ) from None


@contextmanager
def write_lines(path: Path | None) -> Iterator[TextIO]:
    """UTF-8, to standard output or a file. A file is written as NAME.partial, and replaces NAME once it is whole."""
    if path is None:
        yield sys.stdout
        return
    direct = path.exists() and not path.is_file()  # a device or a pipe
    final = path if direct else path.resolve()
    draft = final if direct else _unused(final)
    empty = False
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(draft, "wb") as raw:
            file = io.TextIOWrapper(cast(BinaryIO, raw), encoding="utf-8", newline="\n", write_through=True)
            try:
                if not direct and final.exists():
                    shutil.copymode(final, draft)
                yield file
            finally:
                empty = not direct and not raw.tell()
        if not direct:
            draft.replace(final)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DijiError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if empty:
            draft.unlink(missing_ok=True)


def _unused(path: Path) -> Path:
    """An earlier run's unfinished work is not overwritten."""
    draft = path.with_name(f"{path.name}.partial")
    return _unused(draft) if draft.exists() else draft
