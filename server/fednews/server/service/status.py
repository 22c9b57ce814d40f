"""What an operator needs to know, read from the state folder. None of it is about one reader."""

import json
import math
import sqlite3
import time
from collections import Counter
from datetime import UTC, datetime
from typing import Any, TypedDict

from filelock import FileLock, Timeout

from fednews.server.service.articles import count_live
from fednews.server.service.roster import count_enrolled
from fednews.server.service.rounds.schedule import Slot
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State, fact, stored_settings
from fednews.server.service.uploads.store import FILE_NAME, StoredTask, open_uploads, stored_keys
from fednews.server.service.versions import is_fit_to_train
from fednews.shared.uploads.sealing import leader_key
from fednews.shared.uploads.task import TRAINING

OUTCOMES = ("running", "summed", "abandoned", "discarded")
SHOWN_ROUNDS = 20


class Forecast(TypedDict):
    """How much of devices' budgets is left, and when it will run out."""

    devices_enrolled: int
    devices_invited: int
    devices_exhausted: int
    turns_left: int
    budgets_run_out: str | None


class Status(Forecast):
    """What `fednews status --json` prints."""

    serving_at: str | None
    http_at: str | None
    held_up: dict[str, str]  # the cause, by the job that it holds up
    version: int | None
    articles: int
    method: str
    aggregation: str
    helper: str | None
    helper_key: str | None  # that apps pin
    leader_key: str | None  # that the helper's operator is given
    uploads_waiting: int
    uploads_rejected: int  # in tasks that have been summed
    epsilon: float | None
    delta: float
    horizons_begun: int
    started_from: str | None
    guarantee: str
    rounds_closed: int
    rounds_planned: int
    training: str
    advice: list[str]  # if the audience is too thin
    cohorts: dict[str, int]  # by their outcome
    trending_share: float
    trending_cohorts: dict[str, int]
    population: int
    rounds: list[dict[str, Any]]


class Pacing(TypedDict):
    """How a plan is spread over its horizon."""

    horizon: str
    hours_between_rounds: float
    invitations_per_round: int
    invitations_per_day: int
    days_between_a_devices_turns: float
    budgets_run_out: str


def status(state: State) -> Status:
    """Return a server's rounds, quality and budgets, whether or not it is running."""
    tasks = _open_tasks(state)
    with state.database.reading() as db:
        keys = stored_keys(db)
        secret = fact(db, "leader_secret")
        settings = stored_settings(db)
        slot = Slot.current(db, settings)
        start = fact(db, "start")
        query = "SELECT number, report FROM rounds ORDER BY number DESC LIMIT ?"
        rounds = [
            {"round": number + 1, **json.loads(report)}
            for number, report in db.execute(query, (SHOWN_ROUNDS,))
        ]
        is_running = _is_running(state)
        horizons = max(1, math.ceil(slot.rounds_begun / settings.rounds))
        return {
            "serving_at": fact(db, "address") if is_running else None,
            "http_at": fact(db, "http_address") if is_running else None,
            "held_up": (fact(db, "troubles") if is_running else None) or {},
            "version": fact(db, "version"),
            "articles": count_live(db),
            "method": settings.method,
            "aggregation": settings.aggregation,
            "helper": settings.helper if settings.uses_helper else None,
            "helper_key": keys.signing_key.hex() if keys and settings.uses_helper else None,
            "leader_key": leader_key(secret).hex() if secret else None,
            "uploads_waiting": sum(each.waiting for each in tasks),
            "uploads_rejected": _rejected(db),
            "epsilon": settings.epsilon if math.isfinite(settings.epsilon) else None,
            "delta": settings.delta,
            "horizons_begun": horizons,
            "started_from": start,
            "guarantee": _guarantee(settings, start),
            "rounds_closed": slot.number,
            "rounds_planned": settings.rounds * horizons,
            "training": _training(db, slot, tasks),
            "advice": _advice(db, settings, rounds),
            "cohorts": _outcomes(db, "cohorts"),
            "trending_share": settings.trending_share,
            "trending_cohorts": _outcomes(db, "trend_cohorts"),
            "population": settings.population,
            **_forecast(db, slot),
            "rounds": rounds[::-1],
        }


def pacing(settings: ServiceSettings) -> Pacing:
    """Return how a plan that starts now would be spread over its horizon."""
    return {
        "horizon": settings.horizon,
        "hours_between_rounds": settings.interval / 3600,
        "invitations_per_round": settings.quota,
        "invitations_per_day": round(settings.quota * 86_400 / settings.interval),
        "days_between_a_devices_turns": settings.interval * settings.rounds / settings.cap / 86_400,
        "budgets_run_out": _date(time.time() + settings.interval * (settings.rounds - 1)),
    }


def _open_tasks(state: State) -> list[StoredTask]:
    if not (state.folder / FILE_NAME).exists():
        return []
    with open_uploads(state).reading() as db:
        return StoredTask.all(db)


def _rejected(db: sqlite3.Connection) -> int:
    query = "SELECT total(size - devices) FROM {} WHERE task NOT NULL AND outcome != 'abandoned'"
    tables = ("cohorts", "trend_cohorts")
    return int(sum(db.execute(query.format(table)).fetchone()[0] for table in tables))


def _outcomes(db: sqlite3.Connection, table: str) -> dict[str, int]:
    counts = db.execute(f"SELECT outcome, count() FROM {table} GROUP BY outcome")
    return dict.fromkeys(OUTCOMES, 0) | dict(counts)


def _forecast(db: sqlite3.Connection, slot: Slot) -> Forecast:
    """Count the turns in cohorts that are left, and say when most devices will have none.

    What uploads cost is private, so with a helper only the enrolled devices are known.
    """
    settings = slot.settings
    by_turns = Counter(dict(db.execute("SELECT turns, count() FROM devices GROUP BY turns")))
    enrolled = by_turns.total()
    is_known = not (settings.uses_helper or settings.repeat)
    spent = sum(min(turns, settings.cap) * devices for turns, devices in by_turns.items())
    exhausted = sum(devices for turns, devices in by_turns.items() if turns >= settings.cap)
    return {
        "devices_enrolled": enrolled,
        "devices_invited": enrolled - by_turns[0],
        "devices_exhausted": exhausted if is_known else 0,
        "turns_left": enrolled * settings.cap - (spent if is_known else 0),
        "budgets_run_out": _runs_out(db, slot) if is_known else None,
    }


def _runs_out(db: sqlite3.Connection, slot: Slot) -> str | None:
    """Return when the median device that takes part had its last turn, or will at its own pace."""
    settings = slot.settings
    rounds_a_turn = settings.rounds / settings.cap
    last_rounds = "SELECT last_round + max(0, ? - turns) * ? AS last FROM devices WHERE turns > 0"
    [count] = db.execute("SELECT count() FROM devices WHERE turns > 0").fetchone()
    if count:
        query = f"{last_rounds} ORDER BY last LIMIT 1 OFFSET ?"
        [last] = db.execute(query, (settings.cap, rounds_a_turn, (count - 1) // 2)).fetchone()
    elif count_enrolled(db):
        last = slot.number + (settings.cap - 1) * rounds_a_turn
    else:
        return None
    [began] = db.execute("SELECT min(time) FROM cohorts WHERE round = ?", (int(last),)).fetchone()
    begins = slot.started or max(slot.opens, time.time())
    return _date(began or begins + (int(last) - slot.number) * settings.interval)


def _advice(db: sqlite3.Connection, settings: ServiceSettings, rounds: list[Any]) -> list[str]:
    """Say where the audience is too thin, and what to do. `rounds` has the latest first."""
    advice = []
    thin = {} if settings.uses_helper else fact(db, "thin_audience") or {}
    for purpose, most in thin.items():
        advice.append(
            f"The audience is too thin for {purpose}: a cohort needs {settings.min_cohort:,} "
            f"devices online together, and at most {most:,} have been. With --helper, they need "
            "not be. Or lower min_cohort, both here and in the apps' policy."
        )
    if rounds and rounds[0]["devices"] and not rounds[0]["quality"]:
        advice.append(
            f"Round {rounds[0]['round']} had too few devices with data to stand out from its "
            "noise. Lower rounds or lengthen the horizon, so that more come to each round."
        )
    return advice


def _guarantee(settings: ServiceSettings, start: str | None) -> str:
    text = "none"
    if math.isfinite(settings.epsilon):
        span = "in each horizon" if settings.repeat else "over its lifetime"
        text = f"ε = {settings.epsilon:g}, δ = {settings.delta:g} for each device, {span}"
        if settings.uses_helper:
            text += ", if this server or its helper is honest. An operator who runs both is trusted"
    if start:
        text += "; not for the logs behind the first weights, declared public or outside it"
    return text


def _training(db: sqlite3.Connection, slot: Slot, tasks: list[StoredTask]) -> str:
    if not is_fit_to_train(db, slot.settings):
        return f"waits for a model that was fitted to {slot.settings.min_articles:,} articles"
    for stored in tasks:
        if stored.task.kind == TRAINING:
            return f"round {slot.number + 1} has {stored.taken:,} of {stored.quota:,} uploads"
    if slot.is_open and slot.settings.uses_helper:
        return f"round {slot.number + 1} waits for a key from the helper"
    if slot.started or slot.is_open:
        return f"round {slot.number + 1} has invited {slot.invited:,} of {slot.settings.quota:,}"
    return f"round {slot.number + 1} opens at {_date(slot.opens)}"


def _is_running(state: State) -> bool:
    try:
        with FileLock(state.lock, timeout=0):
            return False
    except Timeout:
        return True


def _date(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
