"""Commands whose help lists options under their owners."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import click
import typer
from typer.core import TyperArgument, TyperCommand, TyperOption

from fednews.shared.configuration.options import OWNERS
from fednews.shared.configuration.plugins import as_address, is_address
from fednews.simulations.methods.choice import own_option_names
from fednews.simulations.methods.registry import find_method


class GroupedCommand(TyperCommand):
    """A command with a heading in its help for each owner of options."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the arguments, the command's own options, and then those of each owner."""
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx)
            if not record:
                continue
            heading = getattr(parameter, "rich_help_panel", None) or "Options"
            if isinstance(parameter, TyperArgument):
                heading = "Arguments"
            flags, text = record
            # Typer escapes brackets for Rich's markup, even where Rich is not used.
            sections[heading].append((flags, text.replace("\\[", "[")))
        for heading in ("Arguments", "Options", *OWNERS):
            if sections[heading]:
                with formatter.section(heading):
                    formatter.write_dl(sections[heading])


class MethodCommand(GroupedCommand):
    """A command that also has a flag for each option that the user's own method declares."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Look for `--method file.py:NAME` first, so that its options can be parsed."""
        words = [part for word in args for part in word.split("=", 1)]
        name = words[words.index("--method") + 1] if "--method" in words[:-1] else ""
        if is_address(name):
            method = find_method(as_address(name))
            taken = {parameter.name for parameter in self.params}
            for option in sorted(own_option_names(method) - taken):
                field = method.options.model_fields[option]
                flag = TyperOption(
                    param_decls=[f"--{option.replace('_', '-')}"],
                    help=field.description,
                    show_default=str(field.default),
                    rich_help_panel="Method",
                )
                self.params.append(flag)
        return super().parse_args(ctx, args)


class App(typer.Typer):
    """A group of commands, each of which is a GroupedCommand unless it names another class."""

    def command(self, name: str | None = None, **settings: Any) -> Callable[..., Any]:
        """Return the decorator that adds a command."""
        settings.setdefault("cls", GroupedCommand)
        return super().command(name, **settings)
