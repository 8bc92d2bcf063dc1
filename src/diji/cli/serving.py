"""`serve`."""

from importlib.util import find_spec
from typing import Annotated

from typer import Argument, Option, Typer

import diji
from diji.cli import options
from diji.errors import DijiError
from diji.server.settings import Settings

ACCESS_PANEL = "Access"
EXTRA = ("fastapi", "uvicorn", "python_multipart", "py3langid")

app = Typer()


@app.command(epilog="Example: diji serve google-t5/t5-small HuggingFaceTB/SmolLM2-135M-Instruct")
def serve(
    models: Annotated[list[str], Argument(help="Names on the Hugging Face hub, or folders.", show_default=False)],
    glossary: options.Glossary = None,
    pair: Annotated[
        list[str] | None, Option(help="Offer a direction that no model names, such as en:de; one each time.")
    ] = None,
    host: Annotated[
        str, Option(help="Any address but loopback needs an API key.", rich_help_panel=ACCESS_PANEL)
    ] = Settings.host,
    port: Annotated[
        int, Option(min=0, max=65535, help="0 takes a free one.", rich_help_panel=ACCESS_PANEL)
    ] = Settings.port,
    api_key: Annotated[
        str | None, Option(envvar="DIJI_API_KEY", help="Clients must send this.", rich_help_panel=ACCESS_PANEL)
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option(help="Answer to this host name too; one each time.", rich_help_panel=ACCESS_PANEL)
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        Option(help="Let pages from here call, as https://example.org; one each time.", rich_help_panel=ACCESS_PANEL),
    ] = None,
    max_requests: Annotated[
        int, Option(min=1, help="At once. More are answered 429.", rich_help_panel=ACCESS_PANEL)
    ] = Settings.max_requests,
    max_bytes: Annotated[
        int, Option(min=1, help="Of a request's body. More are answered 413.", rich_help_panel=ACCESS_PANEL)
    ] = Settings.max_bytes,
    device: options.Device = "auto",
    threads: options.Threads = None,
    precision: options.Precision = "auto",
) -> None:
    """Serve models over HTTP, with LibreTranslate's and OpenAI's APIs and a translation page."""
    if not all(map(find_spec, EXTRA)):
        raise DijiError(f"serving needs diji's serve extra: run `pip install {' '.join(EXTRA)}`")
    from diji.server.directions import read_pair
    from diji.server.listening import listen, run

    settings = Settings(
        host=host,
        port=port,
        api_key=api_key,
        hosts=allow_host or (),
        origins=allow_origin or (),
        max_requests=max_requests,
        max_bytes=max_bytes,
        glossary=glossary,
        pairs=[read_pair(one) for one in pair or ()],
    )
    with listen(settings) as listener:  # first, so that a port in use shows before the models are loaded
        loaded = {name: diji.load(name, device=device, precision=precision, threads=threads) for name in models}
        run(loaded, settings, listener)
