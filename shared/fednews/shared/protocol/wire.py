"""Between the objects that code uses and the messages of wire.proto."""

import io
from dataclasses import asdict, fields

import numpy as np

from fednews.shared.aggregation.masked_mechanism import MaskedMechanism
from fednews.shared.catalogue import Epoch, InputShape
from fednews.shared.errors import RefusalError
from fednews.shared.privacy.plan import Cohort
from fednews.shared.protocol import wire_pb2 as pb
from fednews.shared.protocol.rounds import (
    NoisySum,
    PlainSum,
    Publication,
    Replies,
    Requests,
    Round,
    Task,
)


def encode_mechanism(mechanism: MaskedMechanism) -> pb.Mechanism:
    return pb.Mechanism(**asdict(mechanism))


def decode_mechanism(message: pb.Mechanism) -> MaskedMechanism:
    try:
        mechanism = MaskedMechanism(
            **{f.name: getattr(message, f.name) for f in fields(MaskedMechanism)}
        )
    except ValueError as error:
        raise RefusalError(str(error)) from error
    if not mechanism.fits_in_words:
        raise RefusalError("the cohort's sum could overflow")
    return mechanism


def encode_publication(publication: Publication) -> bytes:
    epoch, shape = publication.epoch, publication.shape
    arrays = io.BytesIO()
    np.savez(arrays, allow_pickle=False, **epoch.arrays)
    return pb.Publication(
        article_ids=epoch.ids,
        arrays=arrays.getvalue(),
        directions=epoch.directions,
        model=publication.model,
        max_history=shape.history,
        max_impressions=shape.impressions,
        max_candidates=shape.candidates,
        loss=publication.loss,
        layer_dropout=publication.layer_dropout,
    ).SerializeToString()


def decode_publication(data: bytes) -> Publication:
    message = pb.Publication.FromString(data)
    arrays = dict(np.load(io.BytesIO(message.arrays), allow_pickle=False))
    epoch = Epoch.from_arrays(list(message.article_ids), message.directions, arrays)
    shape = InputShape(message.max_history, message.max_impressions, message.max_candidates)
    return Publication(epoch, message.model, shape, message.loss, message.layer_dropout)


def encode_round(round_: Round) -> bytes:
    cohorts = [
        pb.HostRound.Cohort(mechanism=encode_mechanism(c.mechanism), members=c.members.tolist())
        for c in round_.cohorts
    ]
    weights = round_.weights.astype("<f4").tobytes()
    return pb.HostRound(number=round_.number, weights=weights, cohorts=cohorts).SerializeToString()


def decode_round(data: bytes) -> Round:
    message = pb.HostRound.FromString(data)
    cohorts = [
        Cohort(np.array(c.members, np.int64), decode_mechanism(c.mechanism))
        for c in message.cohorts
    ]
    return Round(message.number, np.frombuffer(message.weights, "<f4"), cohorts)


def encode_requests(requests: Requests) -> bytes:
    weights = None if requests.weights is None else requests.weights.astype("<f4").tobytes()
    message = pb.HostRequests(
        number=requests.number, stage=requests.stage, messages=requests.messages, weights=weights
    )
    if requests.task:
        message.task = encode_task(requests.task)
    return message.SerializeToString()


def decode_requests(data: bytes) -> Requests:
    message = pb.HostRequests.FromString(data)
    weights = np.frombuffer(message.weights, "<f4") if message.HasField("weights") else None
    task = decode_task(message.task) if message.HasField("task") else None
    return Requests(message.number, message.stage, dict(message.messages), weights, task)


def encode_replies(replies: Replies) -> bytes:
    return pb.HostReplies(messages=replies.messages, refusals=replies.refusals).SerializeToString()


def decode_replies(data: bytes) -> Replies:
    message = pb.HostReplies.FromString(data)
    return Replies(dict(message.messages), dict(message.refusals))


def encode_sums(sums: list[NoisySum]) -> bytes:
    parts = [
        pb.HostSums.Sum(total=part.total.astype("<i8").tobytes(), devices=part.devices)
        for part in sums
    ]
    return pb.HostSums(sums=parts).SerializeToString()


def decode_sums(data: bytes) -> list[NoisySum]:
    parts = pb.HostSums.FromString(data).sums
    return [NoisySum(np.frombuffer(part.total, "<i8"), part.devices) for part in parts]


def encode_task(task: Task) -> bytes:
    return pb.HostTask(
        number=task.number,
        step=task.step,
        members=task.members.tolist(),
        weights=task.weights.astype("<f4").tobytes(),
        articles=task.articles.tolist(),
    ).SerializeToString()


def decode_task(data: bytes) -> Task:
    message = pb.HostTask.FromString(data)
    members, articles = (np.array(each, np.int64) for each in (message.members, message.articles))
    return Task(
        message.number, message.step, members, np.frombuffer(message.weights, "<f4"), articles
    )


def encode_plain_sum(answer: PlainSum) -> bytes:
    total = answer.total.astype("<f4").tobytes()
    return pb.HostSums.Sum(total=total, devices=answer.devices).SerializeToString()


def decode_plain_sum(data: bytes) -> PlainSum:
    message = pb.HostSums.Sum.FromString(data)
    return PlainSum(np.frombuffer(message.total, "<f4"), message.devices)
