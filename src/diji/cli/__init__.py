"""The command line: thin shells over `diji.tasks`, `diji.training` and `diji.insight`.

Each command imports what it needs when it runs, so that `--help` is quick.
"""

import io
import logging
import os
import sys
from typing import Annotated

import typer

from diji.cli import comparing, encoders, evaluating, insight, serving, training, translating, writing
from diji.collector import seldom_collecting
from diji.errors import DijiError

INTERRUPTED = 130

app = typer.Typer(
    help="Train and run Transformer models. `diji COMMAND --help` has each command's options, and an example.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
for group in (translating, evaluating, writing, encoders, training, insight, comparing, serving):
    app.add_typer(group.app)


@app.callback(invoke_without_command=True)
def without_a_command(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show diji's version.")] = False
) -> None:
    if version:
        from importlib import metadata

        print("diji", metadata.version("diji"), flush=True)
        raise typer.Exit
    if not context.invoked_subcommand:
        print(context.get_help(), flush=True)


@seldom_collecting()
def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    notices = logging.StreamHandler()
    notices.setFormatter(logging.Formatter("diji: %(message)s"))
    logging.getLogger("diji").addHandler(notices)
    logging.getLogger("diji").setLevel(logging.INFO)
    try:
        if app(prog_name="diji", standalone_mode=False) == INTERRUPTED:
            os._exit(INTERRUPTED)  # the files are closed, and a long input's encoder pass need not be waited for
    except DijiError as error:
        _fail(str(error))
    except typer.TyperException as error:
        _fail(_misuse(error))
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would try the same write again
        _fail(f"{error.filename or 'standard output'}: {error.strerror}")


def _misuse(error: typer.TyperException) -> str:
    command = context.command_path if (context := getattr(error, "ctx", None)) else "diji"
    cause = error.format_message().rstrip(".")
    remedy = f"{' See' if cause.endswith('?') else ': see'} `{command} --help`"
    may_be_text = cause.startswith("No such option") and command != "diji"
    return cause + remedy + ", and put -- before a text that starts with -" * may_be_text


def _fail(message: str) -> None:
    print("diji:", " ".join(message.split()), file=sys.stderr)
    sys.exit(2)
