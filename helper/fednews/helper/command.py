"""`fednews helper`. It uses argparse, because the light package has no other command line."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from fednews.helper.service import DEFAULT_ADDRESS, serve
from fednews.shared.errors import InputError
from fednews.shared.gateway.process import as_service


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the light package's `fednews`, whose one command is `helper`. Bad input exits with 2."""
    options = vars(_parser().parse_args(arguments))
    del options["command"]
    try:
        serve(**options, tell=partial(print, flush=True), stop=as_service())
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("fednews")
    about = "Run the second aggregator of a publisher's one-shot uploads."
    commands = parser.add_subparsers(dest="command", required=True)
    flag = commands.add_parser("helper", help=about, description=about).add_argument
    flag("--state", dest="folder", type=Path, required=True, help="The helper's state folder.")
    flag(
        "--listen",
        default=DEFAULT_ADDRESS,
        metavar="ADDRESS",
        help="Where to serve. Any address but loopback needs TLS. Default: %(default)s.",
    )
    flag(
        "--leader",
        metavar="KEY",
        help="The key of the one server that may call, from its `fednews status`. It is "
        "remembered. If there is none on loopback, the first server that calls is the one.",
    )
    flag("--certificate", type=Path, metavar="FILE", help="The TLS chain, in PEM.")
    flag("--key", type=Path, metavar="FILE", help="The TLS key, in PEM.")
    flag(
        "--signing-key",
        type=Path,
        metavar="FILE",
        help="The key that apps pin. It is made on the first start. Default: signing.key in the "
        "state folder.",
    )
    flag("--metrics", metavar="ADDRESS", help="Where Prometheus may scrape, like 127.0.0.1:8491.")
    return parser
