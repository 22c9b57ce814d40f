"""Checking a server's options against its state folder, and starting it."""

import asyncio
import logging
import secrets
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fednews.server.service import articles, notice_files
from fednews.server.service.endpoint import Endpoint, allow_many_connections
from fednews.server.service.rounds.schedule import abandon_running
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State, fact, set_fact
from fednews.server.service.uploads.store import discard_uploads
from fednews.server.service.versions import Version
from fednews.shared.configuration.arguments import switch
from fednews.shared.errors import InputError
from fednews.shared.gateway.bundle import Article
from fednews.shared.gateway.calls import MAX_SLOTS
from fednews.shared.privacy.accounting import require_small_delta
from fednews.shared.progress import Progress, silent
from fednews.shared.protocol.rounds import COUNTERS
from fednews.shared.uploads.task import MAX_OPEN_SECONDS

STANDBY_SECONDS = 0.2  # between a standby's tries for the lock
log = logging.getLogger("fednews")


def serve(
    folder: Path | str,
    catalogue: Sequence[Article] = (),
    endpoint: Endpoint | None = None,
    *,
    config: Path | str | None = None,
    start_from: Path | str | None = None,
    public_logs: bool = False,
    standby: bool = False,
    progress: Progress = silent,
    ready: Callable[[str], None] = lambda address: None,
    stop: threading.Event | None = None,
    **options: Any,
) -> None:
    """Serve until `stop` is set. An option that is not given keeps its last value.

    With no `endpoint`, the addresses are those in `config`, or else the default ones. A `standby`
    waits until no other server runs in the folder, and then abandons the open tasks and takes over.
    """
    endpoint = endpoint or Endpoint.in_file(config)
    stop = stop or threading.Event()
    standby = switch("standby", standby)
    if start_from and not switch("public_logs", public_logs):
        raise InputError(
            f"{start_from} was trained on logs that this server's guarantee does not cover; "
            "set public_logs to declare them public, or outside the guarantee"
        )
    if not (Path(folder) / "state.db").exists():  # refuse before anything is written
        first = _check(ServiceSettings.resolve(config, **options), ServiceSettings())
        if not (catalogue or first.follow):
            raise InputError(
                f"{folder} is a new state folder, so it needs a catalogue, or a feed to follow"
            )
    state = State.open(folder, create=True)
    run = Path(start_from) if start_from else None
    if standby:
        with state.database.reading() as db:  # refuse now, and not when the server is needed
            _merged(db, state, config, options, run)
        import fednews.server.service.running  # noqa: F401  (so that torch is loaded by then)

        log.info("Standing by for %s", state.folder)
    lock = _wait_for_lock(state, stop) if standby else _take_lock(state)
    if not lock:
        return
    with lock:
        notice_files.withdraw_offers(state)
        if standby:
            discard_uploads(state)
            log.info("Taking over. Any tasks that were open are abandoned")
        if endpoint.behind_proxy and not endpoint.proxies:
            log.warning("No proxies are named, so all devices behind one share its rate limits")
        settings, encoder = _settle(state, config, options, run)
        articles.add(state, catalogue, correct=False)  # the file may be older than the state
        allow_many_connections()
        from fednews.server.service.running import Server  # imports torch, which takes seconds

        async def main() -> None:
            server = Server(
                state,
                settings,
                endpoint,
                start_from=run,
                encoder=encoder,
                progress=progress,
                stop=stop,
            )
            await server.run(ready)

        asyncio.run(main())


def _take_lock(state: State) -> AbstractContextManager[object]:
    try:
        return FileLock(state.lock).acquire(timeout=1)  # a status command holds it for a moment
    except Timeout as error:
        raise InputError(f"another server is running in {state.folder}") from error


def _wait_for_lock(state: State, stop: threading.Event) -> AbstractContextManager[object] | None:
    """Return the folder's lock once it is free, or None if `stop` is set first."""
    while not stop.is_set():
        with suppress(Timeout):
            return FileLock(state.lock).acquire(timeout=STANDBY_SECONDS)
    return None


def _settle(
    state: State, config: Path | str | None, options: dict[str, Any], run: Path | None
) -> tuple[ServiceSettings, str | None]:
    """Return the settings, and the encoder if the operator has ever named one."""
    with state.database.writing() as db:
        settings = _merged(db, state, config, options, run)
        # Defaults are stored too, so that a later release's cannot change a running plan.
        named = "encoder" in settings.model_fields_set
        set_fact(db, "settings", settings.model_dump(exclude=set() if named else {"encoder"}))
        set_fact(db, "address", None)
        set_fact(db, "http_address", None)
        set_fact(db, "troubles", None)
        if not fact(db, "leader_secret"):
            set_fact(db, "leader_secret", secrets.token_hex(32))
        abandon_running(db)
    if not settings.uses_helper:  # no helper will sum what an earlier start took
        discard_uploads(state)
    return settings, settings.encoder if named else None


def _merged(
    db: sqlite3.Connection,
    state: State,
    config: Path | str | None,
    options: dict[str, Any],
    run: Path | None,
) -> ServiceSettings:
    """Return the stored settings with those given now, or refuse what the folder cannot take."""
    stored = fact(db, "settings") or {}
    has_model = Version.current(db) is not None
    old = ServiceSettings(**stored)
    base = stored if has_model else {}
    settings = _check(ServiceSettings.over(base, config, options), old)
    for name in ServiceSettings.model_fields:
        if has_model and not old.may_become(name, settings):
            raise InputError(
                f"{state.folder} has {name} = {getattr(old, name)}, which can no longer change"
            )
    if run and has_model and fact(db, "start") != str(run.resolve()):
        raise InputError(f"{state.folder} already has a model, and cannot start from {run}")
    return settings


def _check(settings: ServiceSettings, old: ServiceSettings) -> ServiceSettings:
    """Refuse what is wrong with the settings. What a server already runs with is let stand."""
    if settings.delta != old.delta:
        require_small_delta(settings.delta)
    settings.refuse_unread([name for name, value in settings if value != getattr(old, name)])
    if settings.uses_helper:
        settings.task_plan(settings.population, length=COUNTERS + 1)
        settings.describe_trending()
        if max(settings.interval, settings.trending.window) >= MAX_OPEN_SECONDS:
            raise InputError("a round or a window may last for under 400 days; raise rounds")
    else:
        settings.plan(settings.population, length=1).calibrate(settings.min_cohort)
        if settings.trending_share:
            settings.trending_plan().calibrate(settings.max_cohort)
    if settings.max_impressions * (settings.max_history + settings.max_candidates) > MAX_SLOTS:
        raise InputError(
            f"max_impressions × (max_history + max_candidates) may be at most {MAX_SLOTS:,}"
        )
    return settings
