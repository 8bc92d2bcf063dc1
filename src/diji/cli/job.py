"""The two ways that `translate` works: through lines as they come, or on a whole document."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from diji.cli.inputs import lines_of
from diji.cli.report import as_json_line, fields_of, formatted, with_notices, with_progress
from diji.errors import DijiError
from diji.tasks.documents import translate_document
from diji.tasks.requests import check_text
from diji.tasks.translate import Translator
from diji.text.formats import format_of
from diji.text.lines import read_document, write_lines
from diji.text.markup import text_of


@dataclass(frozen=True)
class Job:
    text: str | None
    input_file: Path | None
    output_file: Path | None
    encoding: str
    as_json: bool
    load: Callable[[], Translator]
    """Is called once the files are known to be usable."""

    def translate_lines(self) -> None:
        batches, total = lines_of(self.text, self.input_file, self.encoding)
        with write_lines(self.output_file) as file:
            translator = self.load()
            with closing(output for batch in batches for output in translator.stream(batch)) as outputs:
                shown = outputs if self.text is not None or file.isatty() else with_progress(outputs, total)
                for output in with_notices(shown):
                    print(formatted(output, self.as_json), file=file, flush=not self.input_file or not self.output_file)

    def translate_document(self, format: str) -> None:
        """JSON takes the document's place, unless the output's name asks for a document: then both are written."""
        if self.text is None:
            source = read_document(self.input_file, self.encoding)
        else:
            source = check_text(self.text).removesuffix("\n") + "\n"
        writes_document = not self.as_json or format_of(self.output_file) != "text"
        with write_lines(self.output_file) as file:
            translator = self.load()
            try:
                translated = translate_document(translator, source, format, with_progress)
            except DijiError as error:
                raise DijiError(f"{self.input_file or 'the input'}, {error}") from None
            if writes_document:
                file.buffer.write(translated.text.encode())  # with its own line ends, on any system
                file.flush()
            outputs, lines = (output for _, output in translated.segments), (one.line for one, _ in translated.segments)
            for output, (segment, _) in zip(with_notices(outputs, lines), translated.segments, strict=True):
                if self.as_json:
                    fields = {"line": segment.line, "source": text_of(segment.pieces), **fields_of(output)}
                    print(as_json_line(fields), file=None if writes_document else file)
