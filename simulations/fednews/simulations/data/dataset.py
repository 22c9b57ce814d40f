"""A data folder: where its splits are, which impressions a run trains on, and which it scores."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fednews.shared.catalogue import Articles
from fednews.shared.configuration.plugins import is_address, load_named
from fednews.shared.errors import InputError
from fednews.simulations import mind
from fednews.simulations.data import cuts, files, log_cache
from fednews.simulations.data.account import DRAWN_NEGATIVES, Account, listed
from fednews.simulations.data.building import Format, ListedArticles
from fednews.simulations.data.files import Place
from fednews.simulations.data.formats import adressa, digg, ebnerd, globo, plista, publisher
from fednews.simulations.data.options import NONE, TABLE_OPTIONS, DataOptions
from fednews.simulations.data.translations import translated
from fednews.simulations.log import Log
from fednews.simulations.results import PartOfData
from fednews.simulations.scoring.metrics import scorable

_FORMATS = {
    "mind": mind.FORMAT,
    "ebnerd": ebnerd.FORMAT,
    "globo": globo.FORMAT,
    "digg": digg.FORMAT,
    "plista": plista.FORMAT,
    "publisher": publisher.FORMAT,
    "adressa": adressa.FORMAT,
}
_ENDINGS = {"train": "train|training", "dev": "dev|val|valid|validation", "test": "test"}
CONDITIONS_FILE = "conditions.txt"  # beside the catalogue that `fednews shard` leaves the server
DRAWN_TIMES = "publication times, taken where the data has none from each article's first click"
CATALOGUE_FROM_LOG = "the catalogue, which lists the articles that occur in the log"


@dataclass(frozen=True)
class Part:
    """Which impressions are meant: those of a split, or of a stretch of its time."""

    name: str  # train, dev or test, or all of a split that has no such name
    path: str
    since: str | None = None
    until: str | None = None

    def as_json(self) -> PartOfData:
        """Return the part as results name it."""
        return {"name": self.name, "path": self.path, "since": self.since, "until": self.until}

    def of(self, log: Log) -> Log:
        """Return these impressions of the split's log."""
        if self.since:  # what was shown before the cut was not published at it
            log = replace(log, publication_times=log.published)
            log = log.select(log.seconds >= cuts.as_seconds(self.since))
        if self.until:
            log = log.select(log.seconds < cuts.as_seconds(self.until))
        return log


class Split:
    """One folder or zip of impressions."""

    def __init__(self, place: Place | str, options: DataOptions | None = None) -> None:
        self._options = (options or DataOptions()).reading
        given = Path(place) if isinstance(place, str) else place
        self.place = _innermost(given, self._options, ())
        self.name = _split_name(given) or _split_name(self.place) or "all"

    @property
    def path(self) -> str:
        """Where it is, as an absolute path that may lead into a zip."""
        return str(files.on_disk(self.place).resolve() / getattr(self.place, "at", ""))

    @cached_property
    def articles(self) -> Articles:
        """The catalogue, with the titles and the vectors that the options give it."""
        options = self._options
        articles = self._format.articles(self.place, options)
        if options.vector_file and isinstance(articles, ListedArticles):
            articles = publisher.with_vectors(articles, options.vector_file)
        if options.vectors not in (None, NONE) and articles.vectors is None:
            raise InputError(f"vectors is {options.vectors!r}, and no table has such a column")
        return translated(articles, Path(options.titles)) if options.titles else articles

    @cached_property
    def log(self) -> Log:
        """The split's impressions."""

        def read() -> Log:
            return self._format.log(self.place, self.articles, self._options)

        log_cache.forget_unwanted()
        if not self._options.cache_log or self._format not in _FORMATS.values():
            return read()
        terms = self._options.model_dump(include={"format", *TABLE_OPTIONS})
        return log_cache.cached(self.place, terms, self.articles, read)

    @property
    def labelled(self) -> Log:
        """The log, which must have labels."""
        return _labelled(self.log, self.place)

    @property
    def conditions(self) -> list[str]:
        """What was read off this log's clicks, and is then treated as public."""
        is_from_log = isinstance(self.articles, ListedArticles) and self.articles.is_from_log
        found = [CATALOGUE_FROM_LOG] if is_from_log or not self._format.has_own_catalogue else []
        # MIND's are never drawn, and a Flower server need not parse its log to learn that.
        if self._format is not mind.FORMAT and self.log.drawn_negatives:
            found.append(DRAWN_TIMES)
        if (noted := self.place / CONDITIONS_FILE).is_file():
            found += noted.read_text(encoding="utf-8").splitlines()
        return found

    @property
    def accounts(self) -> list[Account]:
        """What was done with each of its files."""
        of_articles = self.articles.accounts if isinstance(self.articles, ListedArticles) else ()
        if self._format is mind.FORMAT:  # it is strict, so its log has nothing to account for
            behaviors = files.find(self.place, "behaviors", "behaviours")
            return [*([Account([behaviors.name])] if behaviors else []), *of_articles]
        read = [each.files for each in self.log.accounts]  # a format may read both from one file
        own = [each for each in of_articles if each.files not in read]
        return [*self.log.accounts, *own]

    def describe(self) -> list[str]:
        """Say which files and columns were used, what was left out, and what was drawn."""
        lines = [line for account in self.accounts for line in account.lines()]
        is_drawn = self._format is not mind.FORMAT and self.log.drawn_negatives
        return [*lines, f"Negatives: {DRAWN_NEGATIVES if is_drawn else 'as logged, none drawn'}"]

    @property
    def prediction_file(self) -> str:
        """The name that this format's scorer expects in a zip."""
        return self._format.prediction_file

    @cached_property
    def _format(self) -> Format:
        options = self._options
        if options.format:
            found = _FORMATS.get(options.format) or load_named(options.format, Format, "format")
        elif at_place := _format_at(self.place):
            found = at_place
        elif options.events:
            found = publisher.FORMAT
        else:
            present = listed(child.name for child in files.children(self.place)) or "nothing"
            raise InputError(
                f"{self.place} holds no log that is known. It has {present}. Looked for: "
                f"{'; '.join(each.files for each in _FORMATS.values())}; and folders named train "
                "and dev. For a table of events under another name, set events"
            )
        return found

    def refuse_unread(self) -> None:
        """Refuse an option for tables that is set, if this split's format has no use for it."""
        read = TABLE_OPTIONS if self._format.options is None else self._format.options
        for name in TABLE_OPTIONS:
            is_set = getattr(self._options, name) != DataOptions.model_fields[name].default
            if is_set and name not in read:
                raise InputError(
                    f"{name} is set, but would change nothing for {self._format.files}"
                )


class Dataset:
    """A data folder. With no dev split, the one that there is gets divided by time."""

    def __init__(self, data: Path | str, options: DataOptions | None = None) -> None:
        self.path = Path(data)
        self._options = (options or DataOptions()).reading
        self._top = _innermost(self.path, self._options, _ENDINGS)

    @cached_property
    def train(self) -> Split:
        """The training split, or the one split that there is."""
        place = _split_in(self._top, "train")
        if not place and _split_in(self._top, "dev"):
            raise InputError(f"{self._top / 'train'} is missing: {self.path} has only a dev split")
        return Split(place or self._top, self._options)

    @cached_property
    def dev(self) -> Split | None:
        """The dev split, if there is one."""
        place = Path(self._options.dev) if self._options.dev else _split_in(self._top, "dev")
        return Split(place, self._options) if place else None

    @property
    def scored(self) -> str:
        """What is scored, in a few words."""
        if self._options.holdout:
            return "last training day"
        if not self.dev:
            return "the end of the one split"
        if self.dev.path == self.train.path:
            return "train, the very impressions that were trained on"
        return "dev" if self.dev.name == "all" else self.dev.name

    @cached_property
    def training_part(self) -> Part:
        """The impressions that a run trains on."""
        until = self._holdout_at if self._options.holdout else self._dev_at
        return Part("train", self.train.path, until=until)

    @cached_property
    def scoring_part(self) -> Part:
        """The impressions that a run scores."""
        if self._options.holdout:
            return Part("train", self.train.path, since=self._holdout_at, until=self._dev_at)
        return self.locate("dev")[1] if self.dev else Part("dev", self.train.path, self._dev_at)

    @cached_property
    def training(self) -> Log:
        """The log that a run trains on."""
        log = self.training_part.of(self.train.labelled)
        if not scorable(log.candidates, log.labels).any():
            raise InputError(
                f"{self.train.place} has no training impression with both a click and a candidate "
                "that was not clicked, so nothing can be learnt. Check its labels with `fednews "
                "inspect`, and set columns if they are read from the wrong one"
            )
        return log

    @cached_property
    def scoring(self) -> Log:
        """The log that a run scores."""
        split = self.dev if self.dev and not self._options.holdout else self.train
        _check_same_articles(self.train, split)
        return for_scoring(self.scoring_part.of(split.log), split)

    @property
    def split_at(self) -> str | None:
        """The cut that the option of this name would set, whether it did or the usual rule."""
        return self._dev_at or self.training_part.until

    @property
    def conditions(self) -> list[str]:
        """All that was read off the logs, and is then treated as public."""
        found = self.train.conditions
        if self.dev and not self._options.holdout:
            found += self.dev.conditions
        for cut in (self._dev_at, self.training_part.until):
            if cut not in (None, self._options.split_at):
                found.append(f"the cut at {cut}, which was chosen from the log's times")
        return list(dict.fromkeys(found))

    def describe(self) -> list[str]:
        """Say how each split that a run uses was read."""
        splits = [self.train, *([self.dev] if self.dev and not self._options.holdout else [])]
        return [line for split in splits for line in [f"In {split.path}:", *split.describe()]]

    @property
    def holdout_is_scored(self) -> bool:
        """Whether holdout takes the day that is otherwise scored, as in a folder with no dev."""
        return self._options.holdout and not self.dev and bool(_split_in(self._top, "train"))

    @property
    def sources(self) -> list[Path]:
        """Every file that the training and the scoring logs may follow from."""
        places = [files.on_disk(split.place) for split in (self.train, self.dev) if split]
        found = [
            path
            for place in places
            for path in [place, *sorted(place.rglob("*")), *files.shared_articles(place)]
            # A report or a run may have been written inside the data folder.
            if not any(map(_is_our_output, path.parents[: -len(place.parts)]))
        ]
        if vectors := self._options.vector_file:
            found.append(vectors)
        if titles := self._options.titles:
            found += [Path(titles), *sorted(Path(titles).rglob("*"))]
        return found

    def part(self, name: str | None = None) -> Log:
        """Return train, dev or test. With no name: the one split that there is, or else dev."""
        split, part = self.locate(name)
        return part.of(split.log)

    def locate(self, name: str | None = None) -> tuple[Split, Part]:
        """Return the split that holds what `part` returns, and which of its impressions."""
        if name not in (None, *_ENDINGS):
            raise InputError(f"split must be train, dev or test, not {name!r}")
        test = _split_in(self._top, "test")
        if test and (name == "test" or not (name or self.dev or self._options.split_at)):
            split = Split(test, self._options)
            return split, Part("test", split.path)
        if self.dev and name != "test":
            self._dev_at  # noqa: B018 (refuses a split_at that would divide nothing)
            split = self.train if name == "train" else self.dev
            return split, Part(split.name if split.name != "all" else name or "dev", split.path)

        split = self.train
        own_name = _split_name(self.path) or _split_name(self._top)
        if not self._options.split_at and name in (None, own_name):
            return split, Part(own_name or split.name, split.path)
        if name == "test" or (own_name in ("dev", "test") and not self._options.split_at):
            kind = f"is a {own_name} split, and " if own_name else ""
            raise InputError(f"{self.path} {kind}has no {name} split")
        if name == "train":
            return split, Part("train", split.path, until=self._dev_at)
        return split, Part("dev", split.path, since=self._dev_at)

    @cached_property
    def _dev_at(self) -> str | None:
        """Where the training split is cut, if its end stands in for a dev split."""
        if not (self.dev or self.holdout_is_scored):
            return self._cut(self.train.log, self._options.split_at)
        if self._options.split_at and not self._options.holdout:
            raise InputError(f"split_at divides one log, but {self.path} has a dev split already")
        return None

    @cached_property
    def _holdout_at(self) -> str:
        if not self._dev_at:
            return self._cut(self.train.log, self._options.split_at)
        return self._cut(Part("train", "", until=self._dev_at).of(self.train.log), None)

    def _cut(self, log: Log, given: str | None) -> str:
        first = int(log.seconds.min())
        last = int(log.seconds.max())
        if given and not first < cuts.as_seconds(given) <= last:
            raise InputError(
                f"split_at is {given}, but the impressions of {self.train.place} run from "
                f"{cuts.as_text(first)} to {cuts.as_text(last)}"
            )
        return given or cuts.as_text(cuts.usual_cut(log))


def for_scoring(log: Log, source: Split | Path) -> Log:
    """Return a log without its unused articles, or refuse it if nothing in it can be scored."""
    name = source.place if isinstance(source, Split) else source
    if not scorable(log.candidates, _labelled(log, name).labels).any():
        raise InputError(f"{name} has no impression with both a click and a candidate not clicked")
    return log.without_unused_articles()


def _is_our_output(folder: Path) -> bool:
    return (folder / "cells").is_dir() or (folder / "run.json").is_file()


def _labelled(log: Log, name: Place) -> Log:
    if log.clicked is None:
        raise InputError(f"{name} has no labels; only `fednews predict` can use it")
    return log


def _innermost(path: Place, options: DataOptions, splits: Collection[str]) -> Place:
    """Go down to a log, or to the folder that holds any of these splits."""

    def holds_data(place: Place) -> bool:
        is_told = is_address(options.format) or options.events
        if is_told and any(each.is_file() for each in files.children(place)):
            return True
        return bool(_format_at(place) or any(_split_in(place, name) for name in splits))

    return files.innermost(files.enter(path), holds_data)


def _format_at(place: Place) -> Format | None:
    return next((each for each in _FORMATS.values() if each.is_at(place)), None)


def _split_in(folder: Place, name: str) -> Place | None:
    """A folder goes before its own zip, and a plain name before one like MINDsmall_train."""
    found: dict[str, Place] = {}
    for child in files.children(folder):
        stem = child.name.lower().removesuffix(".zip")
        is_container = child.is_dir() or stem != child.name.lower()
        if is_container and _split_name(child) == name:
            found[stem] = child if child.is_dir() else found.get(stem, child)
    if name not in found and len(found) > 1:
        raise InputError(f"{folder} has several {name} splits ({', '.join(found)}); give one")
    return found.get(name) or next(iter(found.values()), None)


def _split_name(place: Place) -> str | None:
    """Return train, dev or test, if the name of the folder or zip says which it is."""
    named = place.absolute() if isinstance(place, Path) else place
    stem = named.name.lower().removesuffix(".zip")
    for name, endings in _ENDINGS.items():
        if re.search(f"(^|[-_. ])({endings})$", stem):
            return name
    return None


def _check_same_articles(train: Split, dev: Split) -> None:
    """The sizes of MIND use the same ids for other articles."""
    titles = dict(zip(train.articles.ids, train.articles.titles, strict=True))
    pairs = zip(dev.articles.ids, dev.articles.titles, strict=True)
    same = [titles[id_] == title for id_, title in pairs if id_ in titles]
    if 2 * sum(same) < len(same):
        raise InputError(
            f"{train.place} and {dev.place} give most of their ids to different articles. "
            "Are they from different sizes of MIND?"
        )
