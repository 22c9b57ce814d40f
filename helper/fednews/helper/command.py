"""`fednews helper`. It uses argparse, because the light package has no other command line."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from configparser import ConfigParser
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fednews.helper.service import DEFAULT_ADDRESS, serve
from fednews.shared.configuration import sources
from fednews.shared.errors import InputError
from fednews.shared.gateway.process import as_service

# Its own, so that a helper never takes the state folder or the address of a leader beside it.
PREFIX = sources.PREFIX + "HELPER_"


class Setting(NamedTuple):
    """One of the helper's settings, which is a flag, a variable and a key of the TOML file."""

    read: Callable[[str], object]
    placeholder: str
    help: str


def _switch(text: str) -> bool:
    try:
        return ConfigParser.BOOLEAN_STATES[text.strip().lower()]
    except KeyError:
        raise ValueError("it must be true or false") from None


SETTINGS = {
    "state": Setting(Path, "FOLDER", "The helper's state folder."),
    "listen": Setting(
        str,
        "ADDRESS",
        f"Where to serve. Any address but loopback needs TLS. Default: {DEFAULT_ADDRESS}.",
    ),
    "leader": Setting(
        str,
        "KEY",
        "The key of the one server that may call, from its `fednews status`. It is remembered. "
        "If there is none on loopback, the first server that calls is the one.",
    ),
    "certificate": Setting(Path, "FILE", "The TLS chain, in PEM."),
    "key": Setting(Path, "FILE", "The TLS key, in PEM."),
    "behind_proxy": Setting(
        _switch, "", "A proxy ends TLS, so any address may go without it. This needs --leader."
    ),
    "signing_key": Setting(
        Path,
        "FILE",
        "The key that apps pin. It is made on the first start. Default: signing.key in the state "
        "folder.",
    ),
    "metrics": Setting(str, "ADDRESS", "Where Prometheus may scrape, like 127.0.0.1:8491."),
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the light package's `fednews`, whose one command is `helper`. Bad input exits with 2."""
    flags = vars(_parser().parse_args(arguments))
    stop = as_service()
    try:
        settings = _settings(flags)
        folder = settings.pop("state")
        serve(folder, **settings, tell=partial(print, flush=True), stop=stop)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


def _settings(flags: dict[str, Any]) -> dict[str, Any]:
    """Return each setting that is given: by a flag, or else a variable, or else the file."""
    variables = {name: PREFIX + name.upper() for name in ("config", *SETTINGS)}
    sources.warn_of_misspelt(variables.values())
    file = flags["config"] or os.environ.get(variables["config"])
    table = sources.read_toml(Path(file)) if file else {}
    for name in sorted(table.keys() - SETTINGS.keys()):
        raise InputError(f"{file}: {sources.unknown_option(name, SETTINGS)}")
    settings = {}
    for name, setting in SETTINGS.items():
        if flags[name] is not None:
            settings[name] = flags[name]
        elif text := os.environ.get(variables[name]):
            settings[name] = _read(setting, text, variables[name])
        elif name in table:
            settings[name] = _read(setting, str(table[name]), f"{file}: {name}")
    if "state" not in settings:
        raise InputError(f"name the helper's folder, with --state or {variables['state']}")
    return settings


def _read(setting: Setting, text: str, source: str) -> object:
    try:
        return setting.read(text)
    except ValueError as error:
        raise InputError(f"{source} is {text!r}: {error}") from error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("fednews")
    about = "Run the second aggregator of a publisher's one-shot uploads."
    commands = parser.add_subparsers(dest="command", required=True)
    add_flag = commands.add_parser("helper", help=about, description=about).add_argument
    for name, setting in SETTINGS.items():
        flag = "--" + name.replace("_", "-")
        if setting.read is _switch:
            add_flag(flag, action=argparse.BooleanOptionalAction, help=setting.help)
        else:
            add_flag(flag, type=setting.read, metavar=setting.placeholder, help=setting.help)
    add_flag(
        "--config",
        metavar="FILE",
        help=f"A TOML file of these settings. Variables like {PREFIX}STATE win over it, and flags "
        "over those.",
    )
    return parser
