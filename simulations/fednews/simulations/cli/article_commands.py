"""`fednews articles`: the commands that change a server's catalogue."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Column, Table

from fednews.server.config.durations import duration
from fednews.server.service import articles, editorial
from fednews.server.service.state import State
from fednews.shared.errors import InputError
from fednews.simulations.cli.display import plain_console
from fednews.simulations.cli.flags import Json, config_flags, show
from fednews.simulations.cli.help import App
from fednews.simulations.data.options import DataOptions

if TYPE_CHECKING:
    from fednews.simulations.article_files import ArticleFile

catalogue = App(help="Change a server's catalogue.", no_args_is_help=True)

StateFolder = Annotated[
    Path, typer.Option(envvar="FEDNEWS_STATE", help="The server's state folder.")
]
FORMATS = "a table, RSS, Atom, JSON Feed, a news sitemap or MIND's news.tsv."
ArticleId = Annotated[str, typer.Argument(metavar="ID", help="The article's id.")]
WHEN = "a time with its zone, like 2030-03-04T09:00+01:00, or a length from now, like 6h."
Until = Annotated[str, typer.Option(help=f"When it ends: {WHEN}")]
READING = ("columns", "date_order", "vectors", "max_left_out")


@catalogue.command("add")
@config_flags(DataOptions, *READING)
def add_command(
    file: Annotated[Path, typer.Argument(help=f"The articles: {FORMATS}")],
    state: StateFolder,
    restore: Annotated[bool, typer.Option("--restore", help="Bring retired ones back.")] = False,
    embargo: Annotated[str | None, typer.Option(help=f"Hold them all until {WHEN}")] = None,
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Add a file's new articles, and correct those that have changed."""
    opened = State.open(state)
    until = None if embargo is None else editorial.moment(embargo)
    found = read_articles(file, reading, to_stderr=as_json)
    given = found.articles
    if until:
        given = [replace(each, embargo=max(until, each.embargo or until)) for each in given]
    counts = articles.add(opened, given, restore=restore)
    if left_out := sum(each.rows for each in found.accounts[0].left_out.values()):
        counts["left_out"] = left_out
    show(counts, as_json)


@catalogue.command("retire")
@config_flags(DataOptions, "columns", "date_order")
def retire_command(
    state: StateFolder,
    ids: Annotated[list[str] | None, typer.Argument(help="Articles' ids.")] = None,
    file: Annotated[
        Path | None, typer.Option(help=f"A file of articles to retire: {FORMATS}")
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(help="Retire all that are older than this, like 7d.")
    ] = None,
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Take articles out of every feed."""
    if not (ids or file or older_than):
        raise InputError("name the articles to retire: by id, --file or --older-than")
    named = [*(ids or []), *(article.id for article in read_articles(file, reading).articles)]
    age = duration(older_than) if older_than else None
    show(articles.retire(State.open(state), named, age), as_json)


@catalogue.command("pin")
def pin_command(
    article: ArticleId, state: StateFolder, until: Until, as_json: Json = False
) -> None:
    """Put a story at the top of every feed, until it is read or its time is over."""
    show(_facts(editorial.pin(State.open(state), article, until)), as_json)


@catalogue.command("boost")
def boost_command(
    article: ArticleId,
    state: StateFolder,
    until: Until,
    by: Annotated[
        float, typer.Option(help="What to add to its score, from -10 to 10.")
    ] = editorial.DEFAULT_BOOST,
    as_json: Json = False,
) -> None:
    """Raise a story in every feed, or lower it."""
    show(_facts(editorial.boost(State.open(state), article, until, by)), as_json)


@catalogue.command("clear")
def clear_command(article: ArticleId, state: StateFolder, as_json: Json = False) -> None:
    """End a story's pin, boost and popularity now."""
    show({"cleared": editorial.clear(State.open(state), article)}, as_json)


@catalogue.command("embargo")
def embargo_command(
    article: ArticleId, state: StateFolder, until: Until, as_json: Json = False
) -> None:
    """Keep a story out of every public file until its time. It need not have been added yet."""
    ends = editorial.moment(until)
    outcome = articles.embargo(State.open(state), article, ends)
    show({"id": article, "until": ends.isoformat(timespec="seconds"), "story": outcome}, as_json)
    if outcome == "withdrawn":
        warning = "It was public until now, so devices and caches may have it already."
        plain_console(stderr=True).print(warning)


@catalogue.command("release")
def release_command(article: ArticleId, state: StateFolder, as_json: Json = False) -> None:
    """End a story's embargo now."""
    articles.lift_embargo(State.open(state), article)
    show({"released": article}, as_json)


@catalogue.command("popularity")
@config_flags(DataOptions, "columns", "max_left_out")
def popularity_command(
    file: Annotated[Path, typer.Argument(help="A table of ids or URLs, each with a figure.")],
    state: StateFolder,
    until: Until = "1d",
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Raise stories by a figure of your own, such as page views. It is outside the guarantee."""
    from fednews.simulations.article_files import read_popularity  # so help is quick

    opened = State.open(state)
    figures, account = read_popularity(file, DataOptions.resolve(**reading))
    plain_console(as_json).print("\n".join(account.lines()))
    show(editorial.set_popularity(opened, figures, until), as_json)


@catalogue.command("choices")
def choices_command(state: StateFolder, as_json: Json = False) -> None:
    """List the pins, boosts, embargoes and figures of popularity that are in force."""
    choices = [_facts(choice) for choice in editorial.choices(State.open(state))]
    if as_json:
        print(json.dumps({"choices": choices}))
        return
    table = Table("kind", Column("id", overflow="fold"), "until", "value", box=None)
    for each in choices:
        value = f"{each['value']:,g}" if "value" in each else ""
        table.add_row(each["kind"], each["id"], each["until"], value)
    plain_console().print(table if choices else "None is in force")


def _facts(choice: editorial.Choice) -> dict[str, Any]:
    until = choice.until.isoformat(timespec="seconds")
    facts: dict[str, Any] = {"kind": choice.kind, "id": choice.id, "until": until}
    if choice.kind in ("boost", "popularity"):
        facts["value"] = choice.value
    return facts


def read_articles(
    file: Path | None, reading: dict[str, Any], to_stderr: bool = True
) -> "ArticleFile":
    """Read a file of articles, and say how."""
    from fednews.simulations.article_files import ArticleFile, read_catalogue  # so help is quick

    if not file:
        if given := [name for name, value in reading.items() if value is not None]:
            raise InputError(f"{given[0]} says how to read a file of articles, and none is given")
        return ArticleFile([], [])
    found = read_catalogue(file, DataOptions.resolve(**reading))
    for account in found.accounts:
        plain_console(to_stderr).print("\n".join(account.lines()))
    return found
