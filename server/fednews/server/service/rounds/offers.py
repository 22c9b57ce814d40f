"""What devices are asked to join: a round of training, or a window of trending."""

from functools import partial

import numpy as np

from fednews.server.service.gateway.lobby import Call
from fednews.server.service.publishing.publisher import Published
from fednews.server.service.rounds import windows
from fednews.server.service.rounds.schedule import Slot, begin_cohort
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State
from fednews.server.training.sum_request import SumRequest
from fednews.shared.errors import InputError
from fednews.shared.gateway import calls
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.protocol import wire
from fednews.shared.protocol.rounds import COUNTER_SHARE, COUNTERS, Query


def round_call(state: State, slot: Slot, published: Published) -> Call:
    """Return the call for an open round of training, on the published version of the model."""
    settings = slot.settings
    weights = np.frombuffer(published.version.weights, "<f4")
    query = Query.for_gradient(slot.number, weights, counters=COUNTERS)
    if query.length > calls.MAX_LENGTH:
        raise InputError(f"devices send at most {calls.MAX_LENGTH:,} values, not {query.length:,}")
    plan = settings.plan(settings.population, query.length, counter_share=COUNTER_SHARE)
    mechanism = wire.encode_mechanism(plan.calibrate(min(settings.max_cohort, slot.room)))
    offer = pb.Offer(
        round=slot.number,
        mechanism=mechanism,
        stage_seconds=settings.stage_timeout,
        # A device may come at the end of one round, and at the start of another.
        pause_seconds=max(0.0, settings.training_pace.turn_seconds - 2 * settings.interval),
    )
    return Call(
        label=f"Round {slot.number + 1}",
        name=published.notice.model,
        request=SumRequest(query, plan),
        offer=pb.Notice(offer=offer),
        room=slot.room,
        gather_seconds=settings.gather_seconds,
        has_turn=partial(slot.has_turn, state),
        begin_cohort=partial(begin_cohort, state, slot, published.version.number),
        table="cohorts",
    )


def window_call(state: State, settings: ServiceSettings) -> Call | None:
    """Return the call for the open window of trending, if there is one."""
    if not settings.trending_share:
        return None
    plan = settings.trending_plan()
    pace = settings.trending
    window = windows.window_now(settings)
    offer = pb.TrendOffer(
        window=window.start,
        mechanism=wire.encode_mechanism(plan.calibrate(settings.max_cohort)),
        stage_seconds=settings.stage_timeout,
        recent=pace.recent,
        published_since=pace.published_since(window.start),
        turn_seconds=pace.turn_seconds,
        turns=1,
        horizon_began=window.start,
        progress=1,
    )
    return Call(
        label="Trending",
        name=window.name,
        request=SumRequest(Query.for_trends(window), plan),
        offer=pb.Notice(trend_offer=offer),
        room=settings.window_room(settings.population),
        gather_seconds=pace.gather_seconds,
        has_turn=partial(windows.has_turn, state, settings, window),
        begin_cohort=partial(windows.begin_cohort, state, window),
        table="trend_cohorts",
    )
