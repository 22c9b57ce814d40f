"""Flags and output that several commands share."""

import inspect
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from fednews.shared.configuration.options import Options
from fednews.simulations.cli.display import ConsoleProgress, facts_table, plain_console

Command = Callable[..., None]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
ConfigFile = Annotated[Path | None, typer.Option(help="A TOML file of options. Flags win over it.")]
PLAN_OPTIONS = (
    *("method", "aggregation", "epsilon", "delta", "rounds", "max_participations"),
    *("tolerated_dropouts", "tolerated_colluders", "min_cohort", "max_cohort"),
    *("trending_share", "trending_turns"),
)


def config_flags(model: type[Options], *names: str) -> Callable[[Command], Command]:
    """Give a command's `**options` a flag for each of these fields of the model."""

    def flag(name: str) -> inspect.Parameter:
        field = model.model_fields[name]
        kind = field.annotation
        choices = None
        if get_origin(kind) is Literal:
            choices = "|".join(get_args(kind))
            kind = str
        default = False if field.default in (None, "") else str(field.default)
        option = typer.Option(
            None,
            help=field.description,
            show_default=default,
            metavar=choices,
            rich_help_panel=model.owner_of(name),
        )
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=kind
        )

    def decorate(command: Command) -> Command:
        parameters = inspect.signature(command).parameters.values()
        own = [each for each in parameters if each.kind != each.VAR_KEYWORD]
        flags = [flag(name) for name in names]
        command.__signature__ = inspect.Signature(own + flags)  # type: ignore[attr-defined]
        return command

    return decorate


def console_progress() -> ConsoleProgress:
    """Return progress that goes to standard error."""
    return ConsoleProgress(plain_console(stderr=True))


def show(facts: Mapping[str, Any], as_json: bool) -> None:
    """Print facts as one JSON object, or as a table."""
    if as_json:
        print(json.dumps(facts))
    else:
        plain_console().print(facts_table(facts))
