"""The `fednews` command. Each subcommand imports its function late, so that help is quick."""

import atexit
import gc
import io
import json
import shlex
import sys
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from fednews.client.policy import Policy
from fednews.shared.errors import InputError
from fednews.simulations.cli import report_commands, server_commands
from fednews.simulations.cli.display import (
    below_floor_text,
    curve_text,
    export_text,
    part_text,
    plain_console,
    show_budget,
    show_evaluation,
    show_run,
)
from fednews.simulations.cli.flags import (
    PLAN_OPTIONS,
    ConfigFile,
    Json,
    config_flags,
    console_progress,
    show,
)
from fednews.simulations.cli.help import App, MethodCommand
from fednews.simulations.config import Config
from fednews.simulations.data.options import DataOptions

app = App(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # its table cuts long flags short
)
cluster = App(help="Train across real machines.", no_args_is_help=True)
app.add_typer(report_commands.app)
app.add_typer(server_commands.app)
app.add_typer(cluster, name="cluster")

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is at --out.")]
Run = Annotated[Path, typer.Argument(help="A run folder.")]
Split = Annotated[Path, typer.Option(help="A split's folder or zip.")]
Part = Annotated[
    str | None, typer.Option("--split", help="Which split of a data folder: train, dev or test.")
]
reading_flags = config_flags(
    DataOptions, *(name for name in DataOptions.model_fields if name not in ("dev", "holdout"))
)
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]
Encoder = Annotated[str | None, typer.Option(help="The run's encoder, if it has moved.")]
OwnModel = Annotated[str | None, typer.Option(help="The run's model, if it is your own.")]
Readers = Annotated[int, typer.Option(help="The number of readers.")]
Nodes = Annotated[int, typer.Option(min=1, max=10_000, help="The number of nodes.")]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"fednews {version('fednews')}")
        raise typer.Exit


@app.callback()
def common_flags(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Train news recommenders without collecting anyone's clicks."""


@app.command("simulate", cls=MethodCommand)
@config_flags(Config, *Config.model_fields)
def simulate_command(
    data: Annotated[Path, typer.Option(help="A folder with train/ and dev/.")],
    out: Annotated[Path, typer.Option(help="The run folder to write.")],
    config: ConfigFile = None,
    overwrite: Overwrite = False,
    tensorboard: Annotated[
        Path | None, typer.Option(help="A folder to write the learning curve to, for TensorBoard.")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train on virtual clients, one for each reader, and score the result."""
    resolved = Config.resolve(config, **options)
    from fednews.simulations.simulation import simulate

    tell = plain_console(stderr=as_json).print
    has_curve = resolved.eval_every or tensorboard
    report = simulate(
        data,
        out,
        resolved,
        overwrite=overwrite,
        callback=(lambda row: tell(curve_text(row))) if has_curve else None,
        tensorboard=tensorboard,
        progress=console_progress(),
        tell=tell,
    )
    if as_json:
        print(json.dumps(report))
        if warning := below_floor_text(report):
            print(warning, file=sys.stderr)
    else:
        show_run(plain_console(), report, out)


@app.command("evaluate")
@config_flags(Config, "availability", "linger")
@reading_flags
def evaluate_command(
    run: Run,
    data: Split,
    protocol: Annotated[
        Literal["static", "replay"],
        typer.Option(help="static scores the frozen model, and replay adds private trending."),
    ] = "static",
    device: Device = "auto",
    encoder: Encoder = None,
    model: OwnModel = None,
    part: Part = None,
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Score a run on a split."""
    from fednews.simulations.evaluation import evaluate

    result = evaluate(
        run,
        data,
        protocol=protocol,
        device=device,
        encoder=encoder,
        model=model,
        part=part,
        progress=console_progress(),
        **reading,
    )
    if as_json:
        print(json.dumps(result))
    else:
        show_evaluation(plain_console(), result)


@app.command("predict")
@reading_flags
def predict_command(
    run: Run,
    data: Split,
    out: Annotated[Path, typer.Option(help="The file to write, or a zip to hold it.")],
    overwrite: Overwrite = False,
    device: Device = "auto",
    encoder: Encoder = None,
    model: OwnModel = None,
    part: Part = None,
    **reading: Any,
) -> None:
    """Rank a split's candidates, in MIND's or EB-NeRD's submission format."""
    from fednews.simulations.evaluation import predict

    result = predict(
        run,
        data,
        out,
        overwrite=overwrite,
        device=device,
        encoder=encoder,
        model=model,
        part=part,
        progress=console_progress(),
        **reading,
    )
    plain_console().print(
        f"Ranked {result['impressions']:,} impressions of {part_text(result['ranked'])}\n"
        f"Ranks written to {out}"
    )


@app.command("export")
@reading_flags
def export_command(
    run: Run,
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    data: Annotated[
        Path | None, typer.Option(help="The data whose articles to export, if not the run's own.")
    ] = None,
    encoder: Encoder = None,
    model: OwnModel = None,
    **reading: Any,
) -> None:
    """Write a run's news model for sentence-transformers, and its articles' vectors as Parquet."""
    from fednews.simulations.exporting.folder import export

    result = export(
        run, out, data=data, encoder=encoder, model=model, progress=console_progress(), **reading
    )
    plain_console().print(export_text(result))


@app.command("inspect")
@reading_flags
def inspect_command(
    split: Annotated[Path, typer.Argument(help="A split's folder or zip.")],
    part: Part = None,
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Check a split, and count its readers, impressions, clicks and articles."""
    from fednews.simulations.data.dataset import Dataset

    source, chosen = Dataset(split, DataOptions.resolve(**reading)).locate(part)
    source.refuse_unread()
    counts: dict[str, Any] = chosen.of(source.log).counts()
    console = plain_console(stderr=as_json)
    console.print(part_text(asdict(chosen)))
    if as_json and any(account.columns for account in source.accounts):
        counts["reading"] = [asdict(account) for account in source.accounts]
    show(counts, as_json)
    console.print("\n".join(source.describe()))


@app.command("generate")
def generate_command(
    folder: Annotated[Path, typer.Argument(help="The data folder to write.")],
    readers: Readers,
    seed: Annotated[int, typer.Option(help="The same seed gives the same log.")] = 0,
    dev_days: Annotated[int, typer.Option(help="The days of dev, in which readers return.")] = 1,
) -> None:
    """Invent a log in MIND's format."""
    from fednews.simulations.generator import generate

    generate(folder, readers, seed, console_progress(), dev_days)
    plain_console().print(f"Log written to {folder}")


@app.command("budget")
@config_flags(Config, *PLAN_OPTIONS)
def budget_command(
    readers: Annotated[
        int, typer.Option("--readers", "--population", help="Readers in a run, or in a month.")
    ],
    visits: Annotated[
        float | None, typer.Option(help="Forecast for this many visits a month by each reader.")
    ] = None,
    visit_length: Annotated[
        str | None, typer.Option(help="Forecast for visits of this mean length, like 2m.")
    ] = None,
    horizon: Annotated[
        str | None, typer.Option(help="Forecast for a plan over this time, like 90d.")
    ] = None,
    config: ConfigFile = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Show the noise that a plan needs, or forecast it for a real audience."""
    from fednews.simulations.budget import budget

    facts = budget(readers, Config.resolve(config, **options), horizon, visits, visit_length)
    if as_json:
        show(facts, as_json)
    else:
        show_budget(plain_console(), facts)


@app.command("shard")
@reading_flags
def shard_command(
    data: Annotated[Path, typer.Argument(help="A folder with train/ and dev/.")],
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    nodes: Nodes,
    **reading: Any,
) -> None:
    """Deal a log's readers out to nodes, and leave the server none of their training data."""
    from fednews.simulations.shards import shard

    part = shard(data, out, nodes, DataOptions.resolve(**reading))
    plain_console().print(f"Dealt out {part_text(asdict(part))}\nShards written to {out}")


@app.command("flower-app")
def flower_app_command(
    folder: Annotated[Path, typer.Argument(help="The folder to write.")],
) -> None:
    """Write a folder for `flwr run`, which uses this installation."""
    from fednews.simulations.flower.app_folder import write_app

    write_app(folder)
    plain_console().print(f"Now: flwr run {shlex.quote(str(folder))} --stream")


@cluster.command("init")
def init_command(
    folder: Annotated[Path, typer.Argument(help="The folder to write.")],
    nodes: Nodes,
    host: Annotated[str, typer.Option(help="The server's name or address, as nodes reach it.")],
    port: Annotated[int, typer.Option(help="The port that nodes connect to.")] = 9092,
    control_port: Annotated[int, typer.Option(help="The SuperLink's port, on loopback.")] = 9093,
) -> None:
    """Make a TLS certificate for the server and a key for each node."""
    from fednews.simulations.cluster.credentials import create

    create(folder, nodes, host, port, control_port)
    plain_console().print(f"Give each machine its own folder from {folder}")


@cluster.command("link")
def link_command(
    folder: Annotated[Path, typer.Argument(help="The server's folder.")],
    listen: Annotated[str, typer.Option(help="The address to accept nodes on.")] = "127.0.0.1",
) -> None:
    """Run a SuperLink, of which only the nodes' API is open to the network."""
    from fednews.simulations.cluster.launch import run_link

    run_link(folder, listen)


@cluster.command("node")
def node_command(
    folder: Annotated[Path, typer.Argument(help="This node's folder. It keeps the ledger.")],
    data: Split,
    epsilon: Annotated[
        float, typer.Option(help="Each reader's ε, over all runs.")
    ] = Policy.epsilon,
    delta: Annotated[float, typer.Option(help="Each reader's δ, over all runs.")] = Policy.delta,
    min_cohort: Annotated[
        int, typer.Option(help="The smallest cohort to join.")
    ] = Policy.min_cohort,
    tolerated_colluders: Annotated[
        float, typer.Option(help="The share of colluders that a plan must allow for.")
    ] = Policy.tolerated_colluders,
) -> None:
    """Run a SuperNode for the readers of one shard."""
    from fednews.simulations.cluster.launch import run_node

    run_node(
        folder,
        data,
        Policy(
            epsilon=epsilon,
            delta=delta,
            min_cohort=min_cohort,
            tolerated_colluders=tolerated_colluders,
        ),
    )


def main() -> None:
    """Run the command. Bad input prints its cause, and exits with 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file on Windows may have no ε
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing torch makes a million objects that are never garbage. At Python's usual threshold,
    # and again at exit, searching them takes over a second of every command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app()
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
