"""`fednews serve`, and the commands that work on its state folder while it runs."""

import json
import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from fednews.server.service import backups, roster, versions
from fednews.server.service.settings import UNUSED, ServiceSettings
from fednews.server.service.state import State
from fednews.server.service.status import status
from fednews.shared.configuration.sources import warn_of_misspelt
from fednews.shared.gateway.process import as_service
from fednews.simulations.cli.article_commands import (
    FORMATS,
    READING,
    StateFolder,
    catalogue,
    read_articles,
)
from fednews.simulations.cli.display import plain_console, show_status
from fednews.simulations.cli.flags import Json, config_flags, console_progress
from fednews.simulations.cli.help import App
from fednews.simulations.cli.service_settings import VARIABLES, ServiceCommand, SettingsFile
from fednews.simulations.data.options import DataOptions

app = App()
app.add_typer(catalogue, name="articles")

Certificate = Annotated[Path | None, typer.Option(help="The TLS chain, in PEM.")]
Key = Annotated[Path | None, typer.Option(help="The TLS key, in PEM.")]
BehindProxy = Annotated[
    bool, typer.Option(help="A proxy ends TLS, so any address may go without it.")
]
Proxies = Annotated[
    str, typer.Option(help="The proxies whose X-Forwarded-For is believed, like 10.0.0.0/8.")
]
Metrics = Annotated[
    str | None, typer.Option(help="Where Prometheus may scrape, like 127.0.0.1:8471.")
]


@app.command("serve", cls=ServiceCommand)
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
        typer.Option(
            help="The address to serve HTTP on. With a helper or origins, --listen's port plus 10."
        ),
    ] = None,
    certificate: Certificate = None,
    key: Key = None,
    behind_proxy: BehindProxy = False,
    proxies: Proxies = "",
    helper_authority: Annotated[
        Path | None, typer.Option(help="Certificates to trust for the helper, in PEM.")
    ] = None,
    metrics: Metrics = None,
    standby: Annotated[
        bool, typer.Option(help="Wait until no other server runs in the folder, and take over.")
    ] = False,
    start_from: Annotated[Path | None, typer.Option(help="A run to take the weights of.")] = None,
    public_logs: Annotated[
        bool,
        typer.Option("--public-logs", help="Declare its logs public, or outside the guarantee."),
    ] = False,
    config: SettingsFile = None,
    **options: Any,
) -> None:
    """Serve SDK devices, and train with them. Options are remembered in the state folder."""
    from fednews.server.service.endpoint import Endpoint
    from fednews.server.service.launch import serve

    stop = as_service()
    warn_of_misspelt(VARIABLES.values())
    endpoint = Endpoint(
        listen,
        certificate,
        key,
        metrics,
        http=http,
        helper_authority=helper_authority,
        behind_proxy=behind_proxy,
        proxies=proxies,
    )
    reading = {name: options.pop(name) for name in READING}
    serve(
        state,
        read_articles(catalog, reading).articles,
        endpoint,
        config=config,
        start_from=start_from,
        public_logs=public_logs,
        standby=standby,
        progress=console_progress(),
        ready=_announce,
        stop=stop,
        **options,
    )
    logging.getLogger("fednews").info("Stopped")


@app.command("gateway", cls=ServiceCommand)
def gateway_command(
    state: StateFolder,
    http: Annotated[str, typer.Option(help="The address of this process.")] = "127.0.0.1:8481",
    certificate: Certificate = None,
    key: Key = None,
    behind_proxy: BehindProxy = False,
    proxies: Proxies = "",
    metrics: Metrics = None,
    config: SettingsFile = None,
) -> None:
    """Serve the feed and take uploads over HTTP, in one more process beside `serve`."""
    from fednews.server.service.endpoint import Endpoint
    from fednews.server.service.extra_gateway import serve_gateway

    stop = as_service()
    warn_of_misspelt(VARIABLES.values())
    endpoint = Endpoint(
        http=http,
        certificate=certificate,
        key=key,
        metrics=metrics,
        behind_proxy=behind_proxy,
        proxies=proxies,
    )
    serve_gateway(state, endpoint, ready=_announce, stop=stop)
    logging.getLogger("fednews").info("Stopped")


def _announce(address: str) -> None:
    print(f"Serving at {address}", flush=True)


@app.command(
    "helper",
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)
def helper_command(context: typer.Context) -> None:
    """Run the second aggregator of a publisher's one-shot uploads."""
    from fednews.helper.command import main

    main(["helper", *context.args])


@app.command("status", cls=ServiceCommand)
def status_command(state: StateFolder, as_json: Json = False, config: SettingsFile = None) -> None:
    """Show a server's rounds, quality and budgets."""
    facts = status(State.open(state))
    if as_json:
        print(json.dumps(facts))
    else:
        show_status(plain_console(), facts)


@app.command("tokens", cls=ServiceCommand)
def tokens_command(
    state: StateFolder,
    count: Annotated[int, typer.Option(help="How many to issue.")] = 1,
    config: SettingsFile = None,
) -> None:
    """Print single-use tokens, with which devices enrol."""
    print("\n".join(roster.issue_tokens(State.open(state), count)))


@app.command("token-key", cls=ServiceCommand)
def token_key_command(
    state: StateFolder,
    rotate: Annotated[
        bool, typer.Option("--rotate", help="Make a new key. Earlier ones are still accepted.")
    ] = False,
    revoke_old: Annotated[
        bool, typer.Option("--revoke-old", help="Accept only the newest key from now on.")
    ] = False,
    config: SettingsFile = None,
) -> None:
    """Print the secret key with which an app's back end signs tokens."""
    print(roster.token_key(State.open(state), rotate=rotate, revoke_old=revoke_old))


@app.command("backup", cls=ServiceCommand)
def backup_command(
    state: StateFolder,
    backup: Annotated[
        Path, typer.Option("--out", help="The zip file to write, or a folder to write one in.")
    ],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file.")] = False,
    config: SettingsFile = None,
) -> None:
    """Back up a server's state folder. It is safe while the server runs."""
    print(backups.back_up(state, backup, overwrite=overwrite))


@app.command("restore", cls=ServiceCommand)
def restore_command(
    backup: Annotated[Path, typer.Option("--from", help="A file that `fednews backup` wrote.")],
    state: Annotated[Path, typer.Option(help="The state folder to make. It must be new.")],
    config: SettingsFile = None,
) -> None:
    """Make a server's state folder from a backup."""
    made = backups.restore(backup, state)
    print(f"{state} now has the server's state of {made.isoformat()}")


@app.command("rollback", cls=ServiceCommand)
def rollback_command(
    state: StateFolder,
    to: Annotated[int, typer.Option(help="A version of the model.")],
    config: SettingsFile = None,
) -> None:
    """Publish an earlier model, and train on from it."""
    versions.roll_back(State.open(state), to)
    plain_console().print(f"Version {to} is now the current model")
