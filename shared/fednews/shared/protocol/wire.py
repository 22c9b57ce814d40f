"""Between the objects that code uses and the messages of wire.proto."""

import io
from dataclasses import asdict, fields

import numpy as np
from numpy.typing import NDArray

from fednews.shared.aggregation.masked_mechanism import MaskedMechanism
from fednews.shared.catalogue import Epoch, InputShape
from fednews.shared.errors import RefusalError
from fednews.shared.privacy.plan import Cohort
from fednews.shared.protocol import wire_pb2 as pb
from fednews.shared.protocol.rounds import (
    PlainSum,
    Publication,
    Query,
    Replies,
    Requests,
    Round,
    Uploaded,
    UploadRequest,
)
from fednews.shared.uploads.task import Task


def encode_mechanism(mechanism: MaskedMechanism) -> pb.Mechanism:
    """Return the message for a cohort's terms."""
    return pb.Mechanism(**asdict(mechanism))


def decode_mechanism(message: pb.Mechanism) -> MaskedMechanism:
    """Return the terms in a message, or refuse them if no guarantee would hold under them."""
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
    """Return the bytes that nodes fetch once, before the rounds."""
    epoch = publication.epoch
    shape = publication.shape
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
        residual=publication.residual,
    ).SerializeToString()


def decode_publication(data: bytes) -> Publication:
    """Undo `encode_publication`."""
    message = pb.Publication.FromString(data)
    arrays = dict(np.load(io.BytesIO(message.arrays), allow_pickle=False))
    epoch = Epoch.from_arrays(list(message.article_ids), message.directions, arrays)
    shape = InputShape(message.max_history, message.max_impressions, message.max_candidates)
    return Publication(
        epoch, message.model, shape, message.loss, message.layer_dropout, message.residual
    )


def encode_query(query: Query) -> pb.HostQuery:
    """Return the message for a query."""
    return pb.HostQuery(
        number=query.number,
        step=query.step,
        length=query.length,
        weights=query.weights.astype("<f4").tobytes(),
        articles=query.articles.tolist(),
        values=query.values,
    )


def decode_query(message: pb.HostQuery) -> Query:
    """Return the query in a message."""
    return Query(
        number=message.number,
        step=message.step,
        length=message.length,
        weights=np.frombuffer(message.weights, "<f4"),
        articles=np.array(message.articles, np.int64),
        values=dict(message.values),
    )


def encode_round(round_: Round) -> bytes:
    """Return the bytes of a round that is run without masks."""
    cohorts = [
        pb.HostRound.Cohort(mechanism=encode_mechanism(c.mechanism), members=c.members.tolist())
        for c in round_.cohorts
    ]
    return pb.HostRound(query=encode_query(round_.query), cohorts=cohorts).SerializeToString()


def decode_round(data: bytes) -> Round:
    """Undo `encode_round`."""
    message = pb.HostRound.FromString(data)
    cohorts = [
        Cohort(np.array(c.members, np.int64), decode_mechanism(c.mechanism))
        for c in message.cohorts
    ]
    return Round(decode_query(message.query), cohorts)


def encode_requests(requests: Requests) -> bytes:
    """Return the bytes of one stage's requests to a node's devices."""
    return pb.HostRequests(
        number=requests.number,
        stage=requests.stage,
        messages=requests.messages,
        query=encode_query(requests.query) if requests.query else None,
    ).SerializeToString()


def decode_requests(data: bytes) -> Requests:
    """Undo `encode_requests`."""
    message = pb.HostRequests.FromString(data)
    query = decode_query(message.query) if message.HasField("query") else None
    return Requests(message.number, message.stage, dict(message.messages), query)


def encode_replies(replies: Replies) -> bytes:
    """Return the bytes of a node's replies to one stage."""
    return pb.HostReplies(messages=replies.messages, refusals=replies.refusals).SerializeToString()


def decode_replies(data: bytes) -> Replies:
    """Undo `encode_replies`."""
    message = pb.HostReplies.FromString(data)
    return Replies(dict(message.messages), dict(message.refusals))


def encode_sums(sums: list[PlainSum]) -> bytes:
    """Return the bytes of a node's part of each cohort's clipped sum."""
    parts = [
        pb.HostSums.Sum(total=part.total.astype("<f8").tobytes(), devices=part.devices)
        for part in sums
    ]
    return pb.HostSums(sums=parts).SerializeToString()


def decode_sums(data: bytes) -> list[PlainSum]:
    """Undo `encode_sums`."""
    parts = pb.HostSums.FromString(data).sums
    return [PlainSum(np.frombuffer(part.total, "<f8"), part.devices) for part in parts]


def encode_task(query: Query, members: NDArray[np.int64]) -> bytes:
    """Return the bytes that ask these of a node's devices for a plain sum."""
    return pb.HostTask(query=encode_query(query), members=members.tolist()).SerializeToString()


def decode_task(data: bytes) -> tuple[Query, NDArray[np.int64]]:
    """Undo `encode_task`."""
    message = pb.HostTask.FromString(data)
    return decode_query(message.query), np.array(message.members, np.int64)


def encode_plain_sum(answer: PlainSum) -> bytes:
    """Return the bytes of a node's part of a plain sum."""
    total = answer.total.astype("<f4").tobytes()
    return pb.HostSums.Sum(total=total, devices=answer.devices).SerializeToString()


def decode_plain_sum(data: bytes) -> PlainSum:
    """Undo `encode_plain_sum`."""
    message = pb.HostSums.Sum.FromString(data)
    return PlainSum(np.frombuffer(message.total, "<f4"), message.devices)


def encode_upload_request(request: UploadRequest) -> bytes:
    """Return the bytes that ask a node's devices for their uploads."""
    return pb.HostUploadRequest(
        query=encode_query(request.query),
        members=request.members.tolist(),
        task=request.task.encode(),
        sealing_key=request.sealing_key,
    ).SerializeToString()


def decode_upload_request(data: bytes) -> UploadRequest:
    """Undo `encode_upload_request`."""
    message = pb.HostUploadRequest.FromString(data)
    return UploadRequest(
        query=decode_query(message.query),
        task=Task.decode(message.task),
        members=np.array(message.members, np.int64),
        sealing_key=message.sealing_key,
    )


def encode_uploaded(uploaded: Uploaded) -> bytes:
    """Return the bytes of what a node's devices uploaded."""
    total = uploaded.total.astype("<i8").tobytes()
    message = pb.HostUploads(total=total, count=uploaded.count, uploads=uploaded.uploads)
    return message.SerializeToString()


def decode_uploaded(data: bytes) -> Uploaded:
    """Undo `encode_uploaded`."""
    message = pb.HostUploads.FromString(data)
    return Uploaded(np.frombuffer(message.total, "<i8"), message.count, list(message.uploads))
