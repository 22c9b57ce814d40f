"""The `fednews` command."""

from fednews.simulations.cli.commands import main

__all__ = ["main"]
