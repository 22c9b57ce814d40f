"""Making versions of the model: the first from the catalogue, and one more from each round."""

import json
import logging
import sqlite3
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fednews.server.config.model import OWN_VECTORS
from fednews.server.config.presets import DEFAULT_MODELS
from fednews.server.hardware import Hardware
from fednews.server.recommending.device_model import newcomer_scores
from fednews.server.recommending.news_model import NewsModel
from fednews.server.recommending.recommender import WEIGHTS, Recommender
from fednews.server.recommending.weights_file import read_weights, write_weights
from fednews.server.service import articles
from fednews.server.service.rounds.schedule import Slot
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State, fact, set_fact
from fednews.server.service.versions import Version, is_fixed, next_number
from fednews.server.text.given_vectors import open_encoder
from fednews.server.training.learner import Learner
from fednews.server.training.pooled_sum import PooledSum
from fednews.server.training.quality import Quality
from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.shared.gateway.ranking import ages_at
from fednews.shared.progress import Progress
from fednews.shared.protocol.rounds import COUNTERS
from fednews.shared.storage.atomic import atomic_folder

OPTIMISER = "optimiser.safetensors"
log = logging.getLogger("fednews")


@dataclass
class Trainer:
    """Makes and stores the versions of a server's model."""

    state: State
    settings: ServiceSettings
    start_from: Path | None
    encoder: str | None  # if it has moved since the weights were saved
    progress: Progress
    _base: tuple[int, Recommender] | None = None

    def base(self, version: Version) -> Recommender:
        """Return the model that makes the vectors which devices hold with this version."""
        if not self._base or self._base[0] != version.base:
            folder = self.state.model(version.base)
            self._base = version.base, Recommender.load(folder, self.settings.device, self.encoder)
        return self._base[1]

    def refit_if_due(self) -> None:
        """Make the first model. Until training starts, fit it again as the catalogue grows.

        A published version of another model than the settings name is carried over to that one.
        """
        self._change_model_if_due()
        with self.state.database.reading() as db:
            version = Version.current(db)
            if version and (is_fixed(db) or version.number + 1 < next_number(db)):
                return
            live = articles.count_live(db)
        if version:
            has_doubled = live >= 2 * version.articles
            is_now_enough = version.articles < self.settings.min_articles <= live
            if not (has_doubled or is_now_enough):
                return
        self._fit(version)

    def close_round(self, slot: Slot, version: Version) -> None:
        """Step on the round's sums. Its end and its model reach the disk together."""
        with self.state.database.reading() as db:
            pooled = _sums_for(db, slot, version)
        quality = stepped = None
        if pooled.devices:
            quality = Quality.read(pooled.mean, pooled.noise, self.settings.clip)
            learner = self._resume(version)
            done = slot.number % self.settings.rounds
            gradients = pooled.without_counters(self.settings)
            learner.step(gradients.mean, gradients.noise, done / self.settings.rounds)
            stepped = self._save(learner, version, ends_plan=done + 1 == self.settings.rounds)
        report = {
            "devices": pooled.devices,
            "version": version.number,
            "quality": asdict(quality) if quality else None,
        }
        with self.state.database.writing() as db:
            slot.close(db, report)
            if stepped:
                stepped.add(db, version)
        log.info("Round %d closed, with %d devices", slot.number + 1, pooled.devices)

    def untrended_scores(self, db: sqlite3.Connection, ids: list[str]) -> NDArray[np.float64]:
        """Return what a device with no history makes of these live articles, before trends."""
        version = Version.current(db)
        assert version
        wanted = "standing = 'live' AND id IN (SELECT value FROM json_each(?))"
        by_id = {each.id: each for each in articles.select(db, wanted, json.dumps(ids))}
        rows = [by_id[id_] for id_ in ids]
        recommender = self.base(version)
        encoded = recommender.news.encode(articles.as_columns(rows))
        epoch = recommender.news.epoch(encoded)
        if not self.settings.train_news:
            epoch = replace(epoch, directions=0)
        weights = np.frombuffer(version.weights, "<f4")
        published = [row.published.timestamp() if row.published else 0 for row in rows]
        ages = ages_at(time.time(), np.array(published, np.int64))
        return newcomer_scores(recommender.model, epoch, weights, ages)

    def _change_model_if_due(self) -> None:
        """If the published version is of another model, publish its weights in the settings' one.

        That follows a change of the option `model`, and any rollback to before such a change.
        """
        with self.state.database.reading() as db:
            old = Version.current(db)
        model = self.settings.model
        if not old or self.base(old).model == model:
            return
        old = self._after_open_round(old)
        trained = Recommender.load(self.state.model(old.number), self.settings.device, self.encoder)
        recommender = trained.as_model(model)
        encoded = recommender.news.encode(self._live(), self.progress)
        # With no parent it has a fit of its own, and so gets new graphs.
        version = self._save(Learner(recommender, encoded, self.settings), None)
        version = replace(version, steps=old.steps, articles=old.articles)
        with self.state.database.writing() as db:
            version.add(db, old)
        self._base = version.number, recommender
        log.info("Version %d has version %d's weights, in %s", version.number, old.number, model)

    def _after_open_round(self, version: Version) -> Version:
        """Close the open round if it has sums for this version, and return the version after it."""
        with self.state.database.reading() as db:
            slot = Slot.current(db, self.settings)
            pooled = _sums_for(db, slot, version)
        if not pooled.devices:
            return version
        self.close_round(slot, version)
        with self.state.database.reading() as db:
            return Version.current(db) or version

    def _fit(self, replaces: Version | None) -> None:
        settings = self.settings
        catalogue = self._live()
        start = None
        if self.start_from:
            recommender = Recommender.load(self.start_from, settings.device, self.encoder)
            if recommender.model not in DEFAULT_MODELS:
                known = " and ".join(DEFAULT_MODELS)
                raise InputError(f"the SDK runs the models {known}, not {recommender.model}")
            recommender = recommender.as_model(settings.model)
            encoded = recommender.news.encode(catalogue, self.progress)
            start = str(self.start_from.resolve())
        else:
            # In fp32, so that an article's vector does not depend on which machine encodes it.
            hardware = Hardware.choose(settings.device, "fp32")
            encoder = open_encoder(
                self._encoder_for(catalogue, replaces), settings.encoder_layers, hardware
            )
            news, encoded = NewsModel.fit(encoder, catalogue, settings, self.progress)
            recommender = Recommender(settings.model, news, settings.max_history)
        version = self._save(Learner(recommender, encoded, settings), None, start=start)
        with self.state.database.writing() as db:
            set_fact(db, "start", start)
            if recommender.news.default.encoder.name == OWN_VECTORS:
                set_fact(db, "vector_width", len(recommender.news.default.centre))
            version.add(db, replaces)
        self._base = version.number, recommender

    def _encoder_for(self, catalogue: Articles, earlier: Version | None) -> str:
        """A first catalogue that has vectors needs no encoder, unless the operator names one."""
        if earlier:
            return self.base(earlier).news.default.encoder.name
        if catalogue.vectors is not None and not (self.encoder or self.settings.encoder_layers):
            log.info("Using the articles' own vectors, in place of an encoder")
            return OWN_VECTORS
        return self.settings.encoder

    def _resume(self, version: Version) -> Learner:
        recommender = self.base(version).copy()
        folder = self.state.model(version.number)
        encoded = recommender.news.encode(self._live(), self.progress)
        learner = Learner(recommender, encoded, self.settings)
        _, weights = Recommender.read(folder)
        _, optimiser = read_weights(folder / OPTIMISER)
        learner.optimisers.restore(recommender, weights | optimiser)
        return learner

    def _save(
        self,
        learner: Learner,
        parent: Version | None,
        ends_plan: bool = False,
        start: str | None = None,
    ) -> Version:
        with self.state.database.reading() as db:
            number = next_number(db)
            start = start or fact(db, "start")
        settings = self.settings
        version = Version(
            number=number,
            base=number,
            fit=number,
            steps=0,
            articles=len(learner.publication.epoch.ids),
            weights=b"",
            time=time.time(),
        )
        if parent:
            version = replace(version, fit=parent.fit, steps=parent.steps + 1)
            # The adapter can follow the head exactly, but not the encoder's layers.
            ends_epoch = ends_plan or version.steps % settings.epoch_rounds == 0
            if learner.recommender.news.upper is not None and ends_epoch:
                learner.begin_epoch()
            else:
                version = replace(version, base=parent.base)
        provenance = {
            "data": "devices",
            "method": settings.method,
            "privacy": settings.model_dump(include={"epsilon", "delta", "repeat", "aggregation"}),
            "seeded": False,
            "started_from": start,
        }
        with atomic_folder(self.state.model(number), replace=True) as draft:
            learner.recommender.save(draft / WEIGHTS, provenance)
            write_weights(draft / OPTIMISER, {}, learner.optimisers.state())
        return replace(version, weights=learner.device_weights().astype("<f4").tobytes())

    def _live(self) -> Articles:
        with self.state.database.reading() as db:
            if not (live := articles.select(db, "standing = 'live'")):
                raise InputError("the catalogue has no live article")
        return articles.as_columns(live)


def _sums_for(db: sqlite3.Connection, slot: Slot, version: Version) -> PooledSum:
    """Return what devices have sent in this round, for this version of the model."""
    return slot.pooled(db, version.number, len(version.weights) // 4 + COUNTERS)
