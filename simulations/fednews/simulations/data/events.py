"""From a table of events to impressions, whose histories hold only earlier clicks."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.simulations.data.building import MAX_CANDIDATES, ListedArticles, flat
from fednews.simulations.data.delimited import TextFile
from fednews.simulations.data.negatives import with_negatives
from fednews.simulations.log import Log, Ragged

HISTORY = 200  # the latest clicks that an impression keeps
LATEST_CLICK = "1h"  # after its article was shown, if it is logged in a row of its own
# With fewer unclicked rows than this, they are strays in a log of clicks.
STRAY_SHARE = 0.01


def log_of_events(file: TextFile, events: pl.DataFrame, articles: Articles) -> Log:
    """Return the log of a table with `line`, `reader`, `article` and `time`.

    It may have `impression` and `clicked` too. With clicks alone, negatives are drawn.
    """
    events = _usable(file, events, articles)
    reader_ids = events["reader"].unique().sort()
    events = events.with_columns(
        pl.col("reader").alias("reader id"),
        pl.col("reader").rank("dense").cast(pl.Int32) - 1,
        pl.col("time").cast(pl.Datetime("ms")),
    )
    is_drawn = "clicked" not in events or events["clicked"].all()
    ids = pl.Series(articles.ids)
    if is_drawn:
        is_repeat = ~pl.struct("reader", "time", "article").is_first_distinct()
        events = file.leave_out(events, is_repeat, "the click is logged again", "unneeded")
        clicks = events.sort("time", "reader", "article")
        impressions = clicks
    else:
        clicks = events.filter("clicked").unique(["reader", "time", "article"])
        impressions = _grouped(file, events, ids)
    published = _publication_times(articles, events)
    if is_drawn:
        candidates = with_negatives(clicks, ids, published)
        clicked = np.zeros(len(candidates.values), bool)
        clicked[candidates.starts] = True
    else:
        lengths = impressions["article"].list.len().cast(pl.Int32).to_numpy()
        candidates = Ragged(flat(impressions["article"]).to_numpy(), lengths)
        clicked = flat(impressions["clicked"]).to_numpy()
    hours = published.astype("datetime64[h]").astype(np.int64) * 3600.0
    return Log(
        articles=articles,
        reader_ids=reader_ids.to_list(),
        impression_ids=np.arange(1, len(impressions) + 1),
        reader=impressions["reader"].to_numpy(),
        time=impressions["time"].to_numpy(),
        history=_histories(impressions, clicks),
        candidates=candidates,
        clicked=clicked,
        drawn_negatives=is_drawn,
        publication_times=np.where(np.isnat(published), np.inf, hours),
        accounts=(file.account,),
    )


def _usable(file: TextFile, events: pl.DataFrame, articles: Articles) -> pl.DataFrame:
    """Return the events that have all they need, with each article as its place in `articles`."""
    file.account.rows = file.account.rows or len(events)
    no_reader = pl.col("reader").is_null() | (pl.col("reader").cast(pl.String) == "")
    events = file.leave_out(events, no_reader, "the event has no reader", "anonymous")
    for role in ("article", "time"):
        events = file.leave_out(events, pl.col(role).is_null(), f"the event has no {role}")
    place = pl.col("article").cast(pl.Enum(articles.ids), strict=False).to_physical()
    events = events.with_columns(pl.col("reader").cast(pl.String), place=place.cast(pl.Int32))
    cause = "the article {article!r} is not in the table of articles"
    events = file.leave_out(events, pl.col("place").is_null(), cause)
    if "clicked" in events and (~events["clicked"]).sum() < STRAY_SHARE * len(events):
        events = file.leave_out(events, ~pl.col("clicked"), "it is no click, in a log of clicks")
    file.require_enough(len(events))
    if not len(events):
        raise InputError(f"{file.path} has no impressions")
    optional = [role for role in ("impression", "clicked") if role in events]
    return events.select("line", "reader", "time", *optional, article="place")


def _publication_times(articles: Articles, events: pl.DataFrame) -> NDArray[np.datetime64]:
    """Return when each article was published. Its first event stands in, if no table says."""
    times = pl.Series([None] * len(articles), dtype=pl.Datetime("ms"))
    first = events.group_by("article").agg(pl.col("time").min())
    times = times.scatter(first["article"], first["time"])
    if isinstance(articles, ListedArticles) and articles.published is not None:
        times = articles.published.cast(times.dtype).fill_null(times)
    return times.to_numpy()


def _grouped(file: TextFile, events: pl.DataFrame, ids: pl.Series) -> pl.DataFrame:
    """Return a row for each impression, with lists of its articles and of their labels."""
    events = _with_lists(file, events)
    shown = events.group_by("reader", "list", "article").agg(
        pl.col("line", "time").min(), pl.col("clicked").any()
    )
    # Training cuts long impressions short, so neither row order nor a low id may come first.
    shown = shown.with_columns(shuffled=ids.str.reverse().rank("ordinal").gather(shown["article"]))
    impressions = shown.group_by("reader", "list").agg(
        pl.col("line", "time").min(), pl.col("article", "clicked").sort_by("time", "shuffled")
    )
    sizes = pl.col("article").list.len()
    file.refuse(impressions, sizes > MAX_CANDIDATES, f"over {MAX_CANDIDATES:,} candidates")
    beside_others = impressions.filter(sizes > 1).select(sizes.sum()).item()
    if 2 * beside_others <= (~shown["clicked"]).sum():
        raise InputError(
            f"in {file.path} no two articles share an impression, or hardly any do; it needs a "
            "column for that, or one time for all that was shown together"
        )
    return impressions.sort("time", "reader", "list")


def _with_lists(file: TextFile, events: pl.DataFrame) -> pl.DataFrame:
    """Give each event its `list`: its impression, or else all of its reader's at that time.

    A click in a row of its own joins the list that last showed its article.
    """
    lists = pl.col("time").cast(pl.String)
    if "impression" in events:
        lists = pl.coalesce(pl.col("impression").cast(pl.String), lists)
    events = events.with_columns(list=lists).sort("time")
    is_alone = pl.col("clicked").all().over("reader", "list")
    views = events.filter(~pl.col("clicked")).select("reader", "article", "time", shown_in="list")
    lone_clicks = events.filter(is_alone).join_asof(
        views, on="time", by=["reader", "article"], tolerance=LATEST_CLICK, check_sortedness=False
    )
    joined = lone_clicks["shown_in"].count()
    if joined:
        file.account.note(
            f"clicks that were joined to an earlier view of their article: {joined:,}"
        )
    lone_clicks = lone_clicks.with_columns(list=pl.coalesce("shown_in", "list")).drop("shown_in")
    return pl.concat([events.filter(~is_alone), lone_clicks])


def _histories(impressions: pl.DataFrame, clicks: pl.DataFrame) -> Ragged:
    """Return each impression's reader's latest clicks from before it began."""
    clicks = clicks.select("reader", "time", "article").sort("reader", "time", "article")
    numbered = clicks.with_row_index("last").with_columns(first=pl.col("last").min().over("reader"))
    spans = impressions.select("reader", "time").join_asof(
        numbered, on="time", by="reader", allow_exact_matches=False, check_sortedness=False
    )
    ends = (spans["last"].cast(pl.Int64) + 1).fill_null(0).to_numpy()
    lengths = (ends - spans["first"].fill_null(0).to_numpy()).clip(max=HISTORY).astype(np.int32)
    articles = clicks["article"].to_numpy()
    history = Ragged(np.empty(lengths.sum(dtype=np.int64), np.int32), lengths)
    for rows, _, block in history.blocks():
        offsets = np.repeat(ends[rows] - block.lengths - block.starts, block.lengths)
        block.values[:] = articles[offsets + np.arange(len(offsets))]
    return history
