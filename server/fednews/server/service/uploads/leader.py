"""The leader's jobs in a running server: keeping the helper's keys, and tasks on offer."""

import time
from collections.abc import Callable
from pathlib import Path

from fednews.server.service.publishing.publisher import Published
from fednews.server.service.rounds.schedule import Slot
from fednews.server.service.rounds.windows import window_now
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State, fact, set_fact
from fednews.server.service.uploads import offers
from fednews.server.service.uploads.helper_link import HelperLink
from fednews.server.service.uploads.store import Stage, StoredTask, open_uploads, stored_keys
from fednews.server.service.uploads.summing import Summing
from fednews.shared.gateway import gateway_pb2
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.task import TRAINING, TRENDING

# How often the helper is asked for its keys. That also shows whether it is there.
KEYS_SECONDS = 10.0


class Leader:
    """Opens tasks while it has a sealing key to offer, whether or not the helper answers."""

    def __init__(self, state: State, settings: ServiceSettings, authority: Path | None) -> None:
        assert settings.helper
        self._state = state
        self._settings = settings
        self._uploads = open_uploads(state)
        with state.database.reading() as db:
            self._keys = stored_keys(db)
            self.helper = HelperLink(settings.helper, fact(db, "leader_secret"), authority)
        self._summing = Summing(state, self._uploads, self.helper)
        self._keys_due = 0.0

    def work_with_helper(self) -> bool:
        """Fetch keys, verify and release, as each is due. Return whether more is waiting."""
        has_abandoned = self._summing.close_due()
        if has_abandoned or time.monotonic() >= self._keys_due:
            self._refresh_keys()
        try:
            return self._summing.advance()
        except Exception:
            self._keys_due = 0.0  # so that the job fails for as long as the helper is away
            raise

    def offer_window(self) -> None:
        """Open the present window's task, unless it has had one."""
        key = self._usable_key()
        if not (key and self._settings.trending_share):
            return
        window = window_now(self._settings)
        # In this order, because a task's sum is stored before the task is erased.
        if any(stored.round == window.start for stored in self._tasks(TRENDING)):
            return
        with self._state.database.reading() as db:
            query = "SELECT 1 FROM trend_cohorts WHERE start = ? AND outcome != 'abandoned'"
            is_done = db.execute(query, (window.start,)).fetchone()
        if not is_done:
            offers.open_window(self._uploads, self._settings, window, key.helper_state)

    def offer_round(self, published: Published, close_round: Callable[[Slot], None]) -> None:
        """Open the task of the round that is due, or close the round whose task has ended."""
        if tasks := self._tasks(TRAINING):
            for stored in tasks:
                if stored.task.subject != published.notice.model and stored.stage == Stage.OPEN:
                    self._summing.abandon(stored, "the model has been replaced")
            return
        with self._state.database.reading() as db:
            slot = Slot.current(db, self._settings)
        key = self._usable_key()
        if slot.started is not None:
            close_round(slot)
        elif key and slot.is_open:
            model = published.notice.model
            offers.open_round(self._uploads, slot, published.version, model, key.helper_state)

    def offers(self) -> gateway_pb2.Notice:
        """Return what the notice says of uploads: the sealing key, and training's task first."""
        key = self._usable_key()
        if not key:
            return gateway_pb2.Notice()
        now = time.time()
        tasks = [stored for stored in self._tasks() if stored.is_offered(now)]
        tasks.sort(key=lambda stored: stored.task.kind)
        return gateway_pb2.Notice(sealing_key=key, tasks=[stored.terms for stored in tasks])

    def _refresh_keys(self) -> None:
        keys = self.helper.keys()
        if keys != self._keys:
            with self._state.database.writing() as db:
                set_fact(db, "helper_keys", keys.SerializeToString().hex())
            self._keys = keys
        for stored in self._tasks():
            if stored.task.helper_state != keys.sealing_key.helper_state:
                self._summing.abandon(stored, "the helper has lost its state, or is another")
        self._keys_due = time.monotonic() + KEYS_SECONDS

    def _usable_key(self) -> pb.SealingKey | None:
        keys = self._keys
        return keys.sealing_key if keys and keys.sealing_key.expires > time.time() else None

    def _tasks(self, kind: int | None = None) -> list[StoredTask]:
        with self._uploads.reading() as db:
            return [each for each in StoredTask.all(db) if kind in (None, each.task.kind)]
