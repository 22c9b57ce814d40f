"""What devices are asked to join: a round of training, or a window of trending."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from fednews.server.service.gateway.lobby import Call
from fednews.server.service.publishing.publisher import Published
from fednews.server.service.rounds.schedule import Slot, begin_cohort
from fednews.server.service.rounds.windows import OpenWindow
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State
from fednews.server.training.quality import COUNTER_SHARE, COUNTERS
from fednews.shared.errors import InputError
from fednews.shared.gateway import calls
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.protocol import wire
from fednews.shared.protocol.rounds import hash_weights


def round_call(state: State, slot: Slot, published: Published) -> Call:
    settings, weights = slot.settings, np.frombuffer(published.version.weights, "<f4")
    if (length := len(weights) + COUNTERS) > calls.MAX_LENGTH:
        raise InputError(f"devices send at most {calls.MAX_LENGTH:,} values, not {length:,}")
    plan = settings.plan(settings.population, length)
    plan = replace(plan, clip=plan.clip * math.hypot(1, COUNTER_SHARE))
    mechanism = wire.encode_mechanism(plan.calibrate(min(settings.max_cohort, slot.room)))
    offer = pb.Offer(round=slot.number, mechanism=mechanism, stage_seconds=settings.stage_timeout)
    return Call(
        label=f"Round {slot.number + 1}",
        name=published.notice.model,
        weights_hash=hash_weights(weights),
        plan=plan,
        offer=pb.Notice(offer=offer),
        room=slot.room,
        gather_seconds=settings.gather_seconds,
        has_turn=partial(slot.has_turn, state),
        begin_cohort=partial(begin_cohort, state, slot, published.version.number),
        table="cohorts",
    )


def window_call(state: State, settings: ServiceSettings) -> Call | None:
    if not (current := OpenWindow.current(state, settings)):
        return None
    plan, pace, window = settings.trending_plan(), settings.trending, current.window
    usual = settings.population * pace.turns * pace.window / pace.horizon
    offer = pb.TrendOffer(
        window=window.start,
        mechanism=wire.encode_mechanism(plan.calibrate(settings.max_cohort)),
        stage_seconds=settings.stage_timeout,
        recent=pace.recent,
        published_since=window.start + pace.window - pace.circulation,
        turns=pace.turns,
        horizon_began=current.horizon_began,
        progress=current.progress,
    )
    return Call(
        label="Trending",
        name=window.name,
        weights_hash=window.name,
        plan=plan,
        offer=pb.Notice(trend_offer=offer),
        room=max(settings.max_cohort, 2 * math.ceil(usual)),
        # Each cohort adds a full noise, and nothing is published before the window ends.
        gather_seconds=pace.window / 4,
        has_turn=partial(current.has_turn, state),
        begin_cohort=partial(current.begin_cohort, state),
        table="trend_cohorts",
    )
