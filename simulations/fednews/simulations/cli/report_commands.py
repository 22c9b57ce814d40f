"""`fednews benchmark` and `fednews audit`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from fednews.simulations.cli.display import plain_console, show_audit
from fednews.simulations.cli.flags import (
    PLAN_OPTIONS,
    ConfigFile,
    Json,
    config_flags,
    console_progress,
)
from fednews.simulations.cli.help import App
from fednews.simulations.config import Config
from fednews.simulations.data.options import DataOptions

app = App()


@app.command("benchmark")
@config_flags(Config, "encoder", "device", *DataOptions.model_fields)
def benchmark_command(
    data: Annotated[Path, typer.Option(help="A folder with train/ and dev/.")],
    out: Annotated[Path, typer.Option(help="The report's folder. Finished cells in it are kept.")],
    preset: Annotated[str, typer.Option(help="default, quick, papers or full-mind.")] = "default",
    config: Annotated[Path | None, typer.Option(help="A TOML file with another grid.")] = None,
    name: Annotated[str | None, typer.Option(help="The report's title.")] = None,
    seeds: Annotated[
        int | None, typer.Option(help="The number of seeds, in place of the grid's.")
    ] = None,
    ray: Annotated[str | None, typer.Option(help="A Ray cluster's address, or auto.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Write a report of what each ε costs in accuracy."""
    from fednews.simulations.benchmark.grid import Grid

    grid = Grid.load(config, preset, name, seeds, **options)
    from fednews.simulations.report.folder import benchmark

    summary = benchmark(data, out, grid, ray_address=ray, progress=console_progress())
    if as_json:
        print(json.dumps(summary))
        return
    console = plain_console()
    answer = summary["answers"][0]
    sentences = (answer[name] for name in ("headline", "detail", "gain", "protection", "traffic"))
    console.print(*filter(None, sentences), sep="\n")
    console.print(f"Trained on {summary['trained_on']}\nScored on {summary['scored_on']}")
    if summary["failed_cells"]:
        console.print(f"{summary['failed_cells']} cells failed; the report says why")
    console.print(f"Report written to {summary['page']}")


@app.command("audit")
@config_flags(Config, *PLAN_OPTIONS, "seed", "encoder")
def audit_command(
    trials: Annotated[
        int, typer.Option(help="The trials with the canary. There are as many without.")
    ] = 100_000,
    clicks: Annotated[bool, typer.Option(help="Also attack simulated readers' clicks.")] = True,
    data: Annotated[
        Path | None,
        typer.Option(help="The data folder of those readers. If unset, it is generated."),
    ] = None,
    config: ConfigFile = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Attack our own mechanism, for a lower bound on ε. Exits with 1 if it is above the claim."""
    resolved = Config.resolve(config, **options)
    progress = console_progress()
    from fednews.simulations.audit import audit

    result: dict[str, Any] = dict(audit(resolved, trials, progress))
    if clicks:
        from fednews.simulations.exposure import attack_clicks

        result["clicks"] = attack_clicks(data, resolved, progress)
    if as_json:
        print(json.dumps(result))
    else:
        show_audit(plain_console(), result)
    raise typer.Exit(1 if result["violated"] else 0)
