"""Commands that run or manage a server, whose flags can be in the environment or a file too."""

from pathlib import Path
from typing import Annotated, Any

import click
import typer
from typer.core import TyperOption

from fednews.server.service.settings import ServiceSettings
from fednews.shared.configuration.sources import PREFIX, read_toml, unknown_option
from fednews.shared.errors import InputError
from fednews.simulations.cli.help import GroupedCommand

# What each command may find in the one file that they share.
SETTINGS = (*ServiceSettings.model_fields, *ServiceSettings.command_settings)
VARIABLES = {name: PREFIX + name.upper() for name in ("config", *SETTINGS)}


class ServiceCommand(GroupedCommand):
    """A command in which each flag that is a setting has a variable, like FEDNEWS_STATE."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        for parameter in self.params:
            if isinstance(parameter, TyperOption) and parameter.name in VARIABLES:
                parameter.envvar = VARIABLES[parameter.name]


def _take_defaults(context: typer.Context, file: Path | None) -> Path | None:
    """Make a file's settings the defaults of the flags, which then also check their values."""
    if not file:
        return None
    table = read_toml(file)
    for name in sorted(table.keys() - set(SETTINGS)):
        raise InputError(f"{file}: {unknown_option(name, SETTINGS)}")
    context.default_map = {}
    for parameter in context.command.params:
        name = str(parameter.name)
        if name in table and name in ServiceSettings.command_settings:
            context.default_map[name] = _as_flag(table[name])
            try:
                parameter.type_cast_value(context, context.default_map[name])
            except click.BadParameter as error:
                raise InputError(f"{file}: {name}: {error.message}") from error
    return file


def _as_flag(value: object) -> str:
    """Return a value of TOML's as it would be typed."""
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


SettingsFile = Annotated[
    Path | None,
    typer.Option(
        help="A TOML file of settings. Variables like FEDNEWS_STATE win over it, and flags over "
        "those.",
        callback=_take_defaults,
        is_eager=True,
    ),
]
