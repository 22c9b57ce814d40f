"""Where settings come from besides flags: TOML files and the environment."""

import difflib
import json
import logging
import os
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from fednews.shared.configuration.decoding import encoding_of
from fednews.shared.errors import InputError

PREFIX = "FEDNEWS_"
log = logging.getLogger("fednews")


def read_toml(file: Path) -> dict[str, Any]:
    """Return the options in a TOML file, under their plain names."""
    try:
        table = tomllib.loads(_text_of(file))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{file} is not valid TOML: {error}") from error
    return spelled_plainly(table, file)


def spelled_plainly(table: Mapping[str, Any], source: object) -> dict[str, Any]:
    """Return a table whose keys are in lower case, with underscores for hyphens."""
    options = {name.lower().replace("-", "_"): value for name, value in table.items()}
    if len(options) < len(table):
        raise InputError(f"{source} sets one option twice, in different spellings")
    return options


def unknown_option(name: str, known: Iterable[str]) -> str:
    """Return the message for an option that does not exist, with the one that may be meant."""
    close = difflib.get_close_matches(name, known, 1)
    return f"unknown option {name!r}" + (f"; did you mean {close[0]!r}?" if close else "")


def warn_of_misspelt(variables: Collection[str]) -> None:
    """Log each variable that is nearly one of these. Others may well be another program's."""
    for name in sorted(os.environ.keys() - set(variables)):
        close = difflib.get_close_matches(name, variables, 1, cutoff=0.92)
        if close and name.startswith(PREFIX):
            log.warning("%s is ignored; did you mean %s?", name, close[0])


def _text_of(file: Path) -> str:
    content = file.read_bytes()
    try:
        encoding = encoding_of(content, file)
    except ImportError:  # the light package has no chardet, so it tells only Unicode's apart
        encoding = json.detect_encoding(content)
    return content.decode(encoding)
