"""Every model that the server has had, and the one that it publishes."""

import shutil
import sqlite3
from dataclasses import astuple, dataclass

from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State, fact, set_fact
from fednews.shared.errors import InputError


@dataclass(frozen=True)
class Version:
    """One version of the model: a row of the table `versions`."""

    number: int
    fit: int  # the version whose centring and basis it has
    base: int  # the version whose article vectors devices hold with it
    steps: int  # of training since the fit
    articles: int  # that were live when it was made
    weights: bytes  # for devices: the user model, then the adapter
    time: float

    @classmethod
    def read(cls, db: sqlite3.Connection, number: int | None) -> "Version | None":
        """Return the version with this number, if there is one."""
        row = db.execute("SELECT * FROM versions WHERE number = ?", (number,)).fetchone()
        return cls(*row) if row else None

    @classmethod
    def current(cls, db: sqlite3.Connection) -> "Version | None":
        """Return the version that is published, if there is one yet."""
        return cls.read(db, fact(db, "version"))

    def add(self, db: sqlite3.Connection, replaces: "Version | None") -> None:
        """Store this version, and publish it unless the operator has rolled back meanwhile."""
        db.execute("INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, ?)", astuple(self))
        if Version.current(db) == replaces:
            set_fact(db, "version", self.number)


def next_number(db: sqlite3.Connection) -> int:
    """Return the number of the next version, which is also how many there have been."""
    return int(db.execute("SELECT coalesce(max(number) + 1, 0) FROM versions").fetchone()[0])


def is_fixed(db: sqlite3.Connection) -> bool:
    """Whether weights have been trained on the present centring and basis, or are being."""
    has_cohort = db.execute("SELECT 1 FROM cohorts").fetchone()
    return bool(has_cohort or fact(db, "start") or fact(db, "has_training_uploads"))


def is_fit_to_train(db: sqlite3.Connection, settings: ServiceSettings) -> bool:
    """Return whether training may begin, or has begun.

    The first cohort fixes the centring and the basis for good, so they need enough articles.
    """
    version = Version.current(db)
    return is_fixed(db) or (version is not None and version.articles >= settings.min_articles)


def roll_back(state: State, number: int) -> None:
    """Publish an earlier version, and train on from it. No budget comes back."""
    with state.database.writing() as db:
        count = next_number(db)
        if not 0 <= number < count:
            raise InputError(f"there is no version {number}; the server has made {count}, from 0")
        if not state.model(number).exists():
            raise InputError(f"version {number} has been deleted, under the option keep_versions")
        set_fact(db, "version", number)


def delete_old(state: State, keep: int) -> None:
    """Delete the folders of all but the latest versions, the published one and their bases."""
    # While writing, so that nobody rolls back to a version that is about to go.
    with state.database.writing() as db:
        query = "SELECT number, base FROM versions WHERE number >= ? OR number = ?"
        kept = db.execute(query, (next_number(db) - keep, fact(db, "version")))
        needed = {number for pair in kept for number in pair}
        for number in reversed(range(next_number(db))):  # so that none outlives its base
            if number not in needed and state.model(number).exists():
                shutil.rmtree(state.model(number))
