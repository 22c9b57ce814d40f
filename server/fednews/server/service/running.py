"""A running server: the gateway, and the loop that opens and closes rounds behind it."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from prometheus_client import CollectorRegistry

from fednews.server.service import notice_files, upkeep
from fednews.server.service.clock import mend_future_times
from fednews.server.service.endpoint import OPTIONS, Endpoint
from fednews.server.service.gateway.lobby import Lobby
from fednews.server.service.gateway.metrics import PrometheusMetrics
from fednews.server.service.gateway.over_grpc import GrpcGateway
from fednews.server.service.gateway.over_http import http_app
from fednews.server.service.gateway.service import Gateway
from fednews.server.service.publishing.publisher import Published, Publisher
from fednews.server.service.publishing.trainer import Trainer
from fednews.server.service.rounds.offers import round_call, window_call
from fednews.server.service.rounds.schedule import Slot
from fednews.server.service.rounds.windows import window_now
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State, fact, set_fact, store_fact
from fednews.server.service.troubles import Troubles
from fednews.server.service.uploads.leader import Leader
from fednews.server.service.versions import is_fit_to_train
from fednews.shared.errors import InputError, StorageError
from fednews.shared.gateway import calls, web
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.progress import Progress, Step

TICK_SECONDS = 0.1
# Uploads are verified this often, so that they come in batches.
VERIFY_SECONDS = 1.0
NOTICE_SECONDS = 0.25  # its files are at most this far behind
# On a stop, running cohorts get this long: their devices have already been charged.
DRAIN_SECONDS = 20.0
SERVING = health_pb2.HealthCheckResponse.SERVING
NOT_SERVING = health_pb2.HealthCheckResponse.NOT_SERVING
log = logging.getLogger("fednews")


class StoppedError(BaseException):
    """Ends a long encoding. The cache keeps what was done. It is no failure of any job."""


class Server:
    """The gateway, and the jobs that publish, train and sum trends behind it."""

    def __init__(
        self,
        state: State,
        settings: ServiceSettings,
        endpoint: Endpoint,
        start_from: Path | None,
        encoder: str | None,
        progress: Progress,
        stop: threading.Event,
    ) -> None:
        self._state = state
        self._settings = settings
        self._endpoint = endpoint
        self._stop = stop

        def until_stopped(steps: Sequence[Step], description: str) -> Iterator[Step]:
            for step in progress(steps, description) if len(steps) > 64 else steps:
                if stop.is_set():
                    raise StoppedError
                yield step

        self._trainer = Trainer(state, settings, start_from, encoder, until_stopped)
        self._publisher = Publisher(self._trainer)
        self._published: Published | None = None
        self._troubles = Troubles()
        self._reported: dict[str, str] = {}  # the troubles that the state folder knows of
        self._lobbies = [Lobby(state, settings, self._troubles) for _ in range(2)]
        self._lobby, self._trend_lobby = self._lobbies
        self._thin: dict[str, int] | None = None  # what the state folder knows of the audience
        self._leader = None
        if settings.uses_helper:
            self._leader = Leader(state, settings, endpoint.helper_authority)
        self._feed: pb.Notice | None = None  # the notice without trends or offers
        self._trends = b""  # the name of their latest file
        self._tasks = pb.Notice()  # what the notice says of uploads
        self._gateway = Gateway(state, settings, self._notice, endpoint.trusted_proxies)
        self._health = health.aio.HealthServicer()
        self._health_states: dict[str, bool] = {}

    async def run(self, ready: Callable[[str], None]) -> None:
        """Serve until stopped. `ready` is given the gRPC address once there is a feed."""
        endpoint = self._endpoint
        over_grpc = GrpcGateway(self._gateway, self._settings, self._lobbies)
        server = grpc.aio.server(handlers=[over_grpc.handler()], options=OPTIONS)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        await self._set_health()
        async with AsyncExitStack() as cleanup:
            if endpoint.metrics:
                cleanup.enter_context(web.serving_metrics(self._registry(), endpoint.metrics))
            url = None
            has_web_callers = self._settings.uses_helper or bool(self._settings.origins)
            if http := endpoint.http_address(has_web_callers):
                app = http_app(self._gateway)
                listening = web.listening(app, http, endpoint.certificate, endpoint.key)
                url = await cleanup.enter_async_context(listening)
                log.info("HTTP at %s", url)
            address = endpoint.bind(server)
            if self._leader:
                cleanup.callback(self._leader.helper.close)
                summing = asyncio.create_task(self._work_with_helper(self._leader))
                cleanup.callback(summing.cancel)
            for job, step in upkeep.jobs(self._state, self._settings).items():
                cleanup.callback(asyncio.create_task(self._repeat(job, step)).cancel)
            await server.start()
            work = asyncio.create_task(self._work(address, url, ready))
            try:
                while not (self._stop.is_set() or work.done()):
                    for lobby in self._lobbies:
                        lobby.tick()
                    await asyncio.sleep(TICK_SECONDS)
            finally:
                self._stop.set()
                work.cancel()
                notice_files.withdraw_offers(self._state)
                await self._health.enter_graceful_shutdown()
                with suppress(TimeoutError):
                    closing = asyncio.gather(*(lobby.close() for lobby in self._lobbies))
                    await asyncio.wait_for(closing, DRAIN_SECONDS)
                await server.stop(grace=1)
            with suppress(asyncio.CancelledError, StoppedError):
                await work

    async def _work(self, address: str, url: str | None, ready: Callable[[str], None]) -> None:
        await self._begin()
        with self._state.database.writing() as db:
            set_fact(db, "address", address)
            set_fact(db, "http_address", url)
        await self._advance()
        await self._troubles.attempt("Storing the notice", self._store_notice)
        ready(address)
        await asyncio.gather(self._keep_advancing(), self._keep_notice_files())

    async def _keep_advancing(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            await self._advance()

    async def _begin(self) -> None:
        """Publish for the first time, or else fall back on what was published before."""
        with self._state.database.reading() as db:
            last_notice = fact(db, "notice")
            has_model = fact(db, "version") is not None
        if not has_model:
            await asyncio.to_thread(self._trainer.refit_if_due)
        try:
            await self._publish()
        except Exception as error:
            # A wrong option or a lost encoder is for the operator to mend, who is starting it now.
            is_operators = isinstance(error, InputError) and not isinstance(error, StorageError)
            if is_operators or not last_notice:
                raise
            self._feed = pb.Notice.FromString(bytes.fromhex(last_notice))

    async def _advance(self) -> None:
        """Take each job's next step."""
        jobs: list[tuple[str, Callable[[], Awaitable[object]]]] = [
            ("Checking the clock", self._check_clock),
            ("Fitting the model", partial(asyncio.to_thread, self._trainer.refit_if_due)),
            ("Publishing", self._publish),
            ("Publishing trends", self._publish_trends),
        ]
        if self._leader:
            jobs += [
                ("Trending", partial(asyncio.to_thread, self._leader.offer_window)),
                ("Training", partial(asyncio.to_thread, self._offer_round, self._leader)),
                ("Offering tasks", partial(self._list_tasks, self._leader)),
            ]
        else:
            jobs += [("Trending", self._open_window), ("Training", self._open_or_close_round)]
            jobs.append(("Watching the audience", self._note_thin_audience))
        for job, step in jobs:
            await self._troubles.attempt(job, step)
        await self._set_health()
        if (causes := dict(self._troubles.causes)) != self._reported:
            with suppress(StorageError):  # which is then among the troubles
                await asyncio.to_thread(store_fact, self._state, "troubles", causes)
                self._reported = causes

    async def _note_thin_audience(self) -> None:
        """Store the most devices that waited together, for each lobby in which no cohort forms."""
        lobbies = {"training": self._lobby, "trending": self._trend_lobby}
        thin = {name: lobby.most_waiting for name, lobby in lobbies.items() if lobby.is_too_thin}
        if thin != self._thin:
            await asyncio.to_thread(store_fact, self._state, "thin_audience", thin)
            self._thin = thin

    async def _check_clock(self) -> None:
        if await asyncio.to_thread(mend_future_times, self._state):
            self._trend_lobby.dismiss()

    async def _publish(self) -> None:
        self._published = published = await asyncio.to_thread(self._publisher.refresh)
        self._feed = published.notice
        self._gateway.recall_index = published.recall

    async def _publish_trends(self) -> None:
        self._trends = await asyncio.to_thread(self._publisher.refresh_trends)

    async def _open_or_close_round(self) -> None:
        lobby = self._lobby
        published = self._published
        # Read first: a cohort that ends later may be missing from the slot.
        was_busy = lobby.is_busy
        slot, is_ready = await asyncio.to_thread(self._slot, published)
        if not (published and is_ready):
            lobby.dismiss()
            return
        if lobby.call and lobby.call.name == published.notice.model and slot.is_open:
            return
        lobby.dismiss()
        if was_busy or lobby.is_busy:
            return
        if slot.is_over:
            await asyncio.to_thread(self._trainer.close_round, slot, published.version)
        elif slot.is_open:
            lobby.call = await asyncio.to_thread(round_call, self._state, slot, published)

    def _offer_round(self, leader: Leader) -> None:
        published = self._published
        _, is_ready = self._slot(published)
        if published and is_ready:
            leader.offer_round(
                published, partial(self._trainer.close_round, version=published.version)
            )

    async def _list_tasks(self, leader: Leader) -> None:
        self._tasks = await asyncio.to_thread(leader.offers)

    async def _work_with_helper(self, leader: Leader) -> None:
        """Verify and release in a loop of its own, so that a slow helper holds up no feed."""

        async def step() -> None:
            while await asyncio.to_thread(leader.work_with_helper):
                self._troubles.clear("Summing uploads")

        while True:
            await self._troubles.attempt("Summing uploads", step)
            await asyncio.sleep(VERIFY_SECONDS)

    async def _repeat(self, job: str, step: Callable[[], object]) -> None:
        """Take a slow job's next step every second, in a loop that holds up no other."""
        while True:
            await self._troubles.attempt(job, partial(asyncio.to_thread, step))
            await asyncio.sleep(upkeep.STEP_SECONDS)

    async def _keep_notice_files(self) -> None:
        """Store the notice in a loop of its own, so that a long job does not look like a crash."""
        while True:
            await self._troubles.attempt("Storing the notice", self._store_notice)
            await asyncio.sleep(NOTICE_SECONDS)

    async def _store_notice(self) -> None:
        if notice := self._notice():
            await asyncio.to_thread(notice_files.store_notice, self._state, notice)

    def _notice(self) -> pb.Notice | None:
        """Return the notice as it is now, once there is a feed."""
        if not self._feed:
            return None
        notice = pb.Notice(trends=self._trends)
        notice.MergeFrom(self._feed)
        notice.MergeFrom(self._tasks)
        training, trending = (lobby.call for lobby in self._lobbies)
        if training and training.name == notice.model:
            notice.MergeFrom(training.offer)
        if trending and trending.room >= self._settings.min_cohort:
            notice.MergeFrom(trending.offer)
        return notice

    async def _open_window(self) -> None:
        lobby = self._trend_lobby
        if not (lobby.call and lobby.call.name == window_now(self._settings).name):
            lobby.dismiss()
            lobby.call = await asyncio.to_thread(window_call, self._state, self._settings)

    def _slot(self, published: Published | None) -> tuple[Slot, bool]:
        """Return the round, and whether devices have the model that it would train."""
        with self._state.database.reading() as db:
            slot = Slot.current(db, self._settings)
            if not (published and published.live):
                return slot, False
            is_current = published.version.number == fact(db, "version")
            return slot, is_current and is_fit_to_train(db, self._settings)

    async def _set_health(self) -> None:
        """The gateway's own health is that of the feed. The server's is that of everything."""
        has_feed = self._feed is not None
        states = {calls.SERVICE: has_feed, "": has_feed and not self._troubles.causes}
        if states != self._health_states:
            self._health_states = states
            for service, is_well in states.items():
                await self._health.set(service, SERVING if is_well else NOT_SERVING)

    def _registry(self) -> CollectorRegistry:
        registry = CollectorRegistry()
        registry.register(
            PrometheusMetrics(self._state, self._gateway, self._lobbies, self._troubles)
        )
        return registry
