"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

MODEL_PANEL, SEARCH_PANEL = "Running the model", "Search"

Model = Annotated[str, Argument(help="A name on the Hugging Face hub, or a folder.", show_default=False)]
Text = Annotated[str | None, Argument(help="With neither this nor -i, standard input is read.")]
Input = Annotated[
    Path | None, Option("--input", "-i", help="Read this file, which may be gzipped; - is standard input.")
]
Data = Annotated[
    list[Path], Argument(help="Two aligned text files; one TSV, CSV, JSON Lines or TMX file; or plain text.")
]
Columns = Annotated[str | None, Option(help="A table's source and target, or text and label, by name or number: 1,2.")]
Encodings = Annotated[str, Option(help="Of files with no byte-order mark: one for all, or one each, as utf-8,gbk.")]
Encoding = Annotated[str, Option(help="Of input files that have no byte-order mark.")]
Source = Annotated[str | None, Option("--from", help="The source language: a code or an English name.")]
Target = Annotated[str | None, Option("--to", help="The target language.")]
Prefix = Annotated[str | None, Option(help="Put this before each sentence, in place of the usual language prompt.")]
Glossary = Annotated[Path | None, Option(help="A CSV or TSV file of terms and the translations that they must get.")]
Format = Annotated[
    Literal["text", "html", "markdown", "srt", "po"] | None, Option(help="Of the input; by default, its name decides.")
]
Plain = Annotated[bool, Option("--plain", help="Bare search, with no splitting and no safeguards.")]
Json = Annotated[bool, Option("--json", help="Write JSON, one object a line.")]

Valid = Annotated[list[Path] | None, Option(help="Validation files, one each time. Else pairs are held out.")]
Steps = Annotated[int | None, Option(help="The number of updates, for a run that repeats exactly.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings.")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting, one each time.")]
Tensorboard = Annotated[bool, Option("--tensorboard", help="Also write TensorBoard's events.")]

Beam = Annotated[int | None, Option(help="Hypotheses kept at each step; 1 is greedy.", rich_help_panel=SEARCH_PANEL)]
NBest = Annotated[int | None, Option(help="With --json, add the next best outputs.", rich_help_panel=SEARCH_PANEL)]
LengthPenalty = Annotated[float | None, Option(help="Higher favours longer outputs.", rich_help_panel=SEARCH_PANEL)]
MinNewTokens = Annotated[int | None, Option(help="Do not end before this many.", rich_help_panel=SEARCH_PANEL)]
MaxNewTokens = Annotated[int | None, Option(help="Stop after this many.", rich_help_panel=SEARCH_PANEL)]
NoRepeat = Annotated[int | None, Option(help="Repeat no run of this many tokens.", rich_help_panel=SEARCH_PANEL)]
Temperature = Annotated[float | None, Option(help="Above 0, draw tokens at random.", rich_help_panel=SEARCH_PANEL)]
TopK = Annotated[int | None, Option(help="Draw from this many tokens at most.", rich_help_panel=SEARCH_PANEL)]
TopP = Annotated[float | None, Option(help="Draw from this share of the probability.", rich_help_panel=SEARCH_PANEL)]
MinP = Annotated[
    float | None, Option(help="Leave out tokens below this share of the best.", rich_help_panel=SEARCH_PANEL)
]
RepetitionPenalty = Annotated[float | None, Option(help="Above 1, avoids repeats.", rich_help_panel=SEARCH_PANEL)]
Stop = Annotated[list[str] | None, Option(help="End before this text; one each time.", rich_help_panel=SEARCH_PANEL)]
Seed = Annotated[int | None, Option(help="Makes the random draws repeatable.", rich_help_panel=SEARCH_PANEL)]

Device = Annotated[str, Option(help="auto (the CPU), cuda or cuda:N.", rich_help_panel=MODEL_PANEL)]
Threads = Annotated[int | None, Option(help="By default, one for each core.", rich_help_panel=MODEL_PANEL)]
Precision = Annotated[str, Option(help="auto, int8, bfloat16 or float32.", rich_help_panel=MODEL_PANEL)]
TrainingPrecision = Annotated[str, Option(help="auto, bfloat16 or float32.", rich_help_panel=MODEL_PANEL)]
