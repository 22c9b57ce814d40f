"""`fednews serve`, and the commands that work on its state folder while it runs."""

import json
import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from fednews.server.service import roster, versions
from fednews.server.service.settings import UNUSED, ServiceSettings
from fednews.server.service.state import State
from fednews.server.service.status import status
from fednews.shared.gateway.process import as_service
from fednews.simulations.cli.article_commands import (
    FORMATS,
    READING,
    StateFolder,
    catalogue,
    read_articles,
)
from fednews.simulations.cli.display import plain_console, show_status
from fednews.simulations.cli.flags import ConfigFile, Json, config_flags, console_progress
from fednews.simulations.cli.help import App
from fednews.simulations.data.options import DataOptions

app = App()
app.add_typer(catalogue, name="articles")


@app.command("serve")
@config_flags(
    ServiceSettings, *(name for name in ServiceSettings.model_fields if name not in UNUSED)
)
@config_flags(DataOptions, *READING)
def serve_command(
    state: StateFolder,
    catalog: Annotated[Path | None, typer.Option(help=f"Articles to add: {FORMATS}")] = None,
    listen: Annotated[
        str, typer.Option(help="The address to serve on. Any but loopback needs TLS.")
    ] = "127.0.0.1:8470",
    http: Annotated[
        str | None,
        typer.Option(help="The address to serve HTTP on. With a helper, --listen's port plus 10."),
    ] = None,
    certificate: Annotated[Path | None, typer.Option(help="The TLS chain, in PEM.")] = None,
    key: Annotated[Path | None, typer.Option(help="The TLS key, in PEM.")] = None,
    helper_authority: Annotated[
        Path | None, typer.Option(help="Certificates to trust for the helper, in PEM.")
    ] = None,
    metrics: Annotated[
        str | None, typer.Option(help="Where Prometheus may scrape, like 127.0.0.1:8471.")
    ] = None,
    start_from: Annotated[Path | None, typer.Option(help="A run to take the weights of.")] = None,
    public_logs: Annotated[
        bool,
        typer.Option("--public-logs", help="Declare its logs public, or outside the guarantee."),
    ] = False,
    config: ConfigFile = None,
    **options: Any,
) -> None:
    """Serve SDK devices, and train with them. Options are remembered in the state folder."""
    from fednews.server.service.endpoint import Endpoint
    from fednews.server.service.launch import serve

    stop = as_service()
    reading = {name: options.pop(name) for name in READING}
    serve(
        state,
        read_articles(catalog, reading).articles,
        Endpoint(listen, certificate, key, metrics, http=http, helper_authority=helper_authority),
        config=config,
        start_from=start_from,
        public_logs=public_logs,
        progress=console_progress(),
        ready=lambda address: print(f"Serving at {address}", flush=True),
        stop=stop,
        **options,
    )
    logging.getLogger("fednews").info("Stopped")


@app.command(
    "helper",
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)
def helper_command(context: typer.Context) -> None:
    """Run the second aggregator of a publisher's one-shot uploads."""
    from fednews.helper.command import main

    main(["helper", *context.args])


@app.command("status")
def status_command(state: StateFolder, as_json: Json = False) -> None:
    """Show a server's rounds, quality and budgets."""
    facts = status(State.open(state))
    if as_json:
        print(json.dumps(facts))
    else:
        show_status(plain_console(), facts)


@app.command("tokens")
def tokens_command(
    state: StateFolder, count: Annotated[int, typer.Option(help="How many to issue.")] = 1
) -> None:
    """Print single-use tokens, with which devices enrol."""
    print("\n".join(roster.issue_tokens(State.open(state), count)))


@app.command("rollback")
def rollback_command(
    state: StateFolder, to: Annotated[int, typer.Option(help="A version of the model.")]
) -> None:
    """Publish an earlier model, and train on from it."""
    versions.roll_back(State.open(state), to)
    plain_console().print(f"Version {to} is now the current model")
