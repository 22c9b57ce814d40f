"""`fednews articles`: the commands that change a server's catalogue."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fednews.server.config.durations import duration
from fednews.server.service import articles
from fednews.server.service.state import State
from fednews.shared.errors import InputError
from fednews.simulations.cli.display import plain_console
from fednews.simulations.cli.flags import Json, config_flags, show
from fednews.simulations.cli.help import App
from fednews.simulations.data.options import DataOptions

if TYPE_CHECKING:
    from fednews.simulations.article_files import ArticleFile

catalogue = App(help="Change a server's catalogue.", no_args_is_help=True)

StateFolder = Annotated[Path, typer.Option(help="The server's state folder.")]
FORMATS = "a table, RSS, Atom, JSON Feed, a news sitemap or MIND's news.tsv."
READING = ("columns", "date_order", "vectors", "max_left_out")


@catalogue.command("add")
@config_flags(DataOptions, *READING)
def add_command(
    file: Annotated[Path, typer.Argument(help=f"The articles: {FORMATS}")],
    state: StateFolder,
    restore: Annotated[bool, typer.Option("--restore", help="Bring retired ones back.")] = False,
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Add a file's new articles, and correct those that have changed."""
    opened = State.open(state)
    found = read_articles(file, reading, to_stderr=as_json)
    counts = articles.add(opened, found.articles, restore=restore)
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
