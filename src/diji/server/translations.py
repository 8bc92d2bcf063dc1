"""One request to translate: its parameters, its texts on their way, and its reply."""

from concurrent.futures import Future
from itertools import islice
from typing import Annotated, Any, Literal

from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from diji.server.bodies import Texts, listed
from diji.server.detection import Detection, detect
from diji.server.directions import Directions
from diji.server.work import Work
from diji.tasks.requests import Output, by_rank
from diji.text.formats import Document, parse
from diji.text.markup import Marked

MAX_ALTERNATIVES = 10
SHORT_TEXT = 400
"""Characters that take less time to prepare than to hand to another thread."""
Code = Annotated[str, Field(max_length=64, pattern=r"^[\w -]+$")]


class Detecting(BaseModel):
    q: str | Texts


class Translating(Detecting):
    source: Code
    target: Code
    format: Literal["text", "html", ""] = "text"
    alternatives: int = Field(0, ge=0, le=MAX_ALTERNATIVES)

    @property
    def is_light(self) -> bool:
        return isinstance(self.q, str) and len(self.q) <= SHORT_TEXT and self.format != "html" and self.source != "auto"


class Translation:
    """Submits a request's texts. That parses and tokenises them, and so only a light one is for the event loop."""

    def __init__(self, directions: Directions, asked: Translating, work: Work) -> None:
        self.asked, self.texts = asked, listed(asked.q)
        is_html = asked.format == "html"
        self.documents = [parse(text, "html", asked.target) for text in self.texts] if is_html else []
        segments: list[Marked] = [segment.pieces for document in self.documents for segment in document.segments]
        self.detected: Detection | None = None
        if asked.source == "auto":
            words = [piece for pieces in segments for piece in pieces if isinstance(piece, str)]
            self.detected = detect(" ".join(words if is_html else self.texts), directions.sources_for(asked.target))[0]
        source = self.detected["language"] if self.detected else asked.source
        self.translator = directions.translator(source, asked.target, 1 + asked.alternatives)
        self.futures: list[Future[Output]] = []
        if self.translator:
            self.futures = self.translator.submit(segments if is_html else self.texts)
            work.own(self.futures)

    def reply(self) -> JSONResponse:
        outputs = self._outputs()
        fields: dict[str, list[Any]] = {
            "translatedText": [output.text for output in outputs],
            "flags": [output.flags for output in outputs],
        }
        if self.detected:
            fields["detectedLanguage"] = [self.detected] * len(outputs)
        if self.asked.alternatives:
            fields["alternatives"] = [
                list(dict.fromkeys(one.text for one in (output, *output.alternatives)))[1:] for output in outputs
            ]
        return JSONResponse(
            {name: each[0] for name, each in fields.items()} if isinstance(self.asked.q, str) else fields
        )

    def _outputs(self) -> list[Output]:
        """One for each text."""
        if not self.translator:
            return [Output(text) for text in self.texts]
        outputs = (future.result() for future in self.futures)
        if not self.documents:
            return list(outputs)
        return [_rendered(document, list(islice(outputs, len(document.segments)))) for document in self.documents]


def _rendered(document: Document, segments: list[Output]) -> Output:
    ranked = [(output, *output.alternatives) for output in segments]
    best, *others = (document.render([one.pieces for one in chosen]) for chosen in by_rank(ranked))
    flags = tuple(sorted({flag for output in segments for flag in output.flags}))
    return Output(best, flags=flags, alternatives=tuple(map(Output, others)))
