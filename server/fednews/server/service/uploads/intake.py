"""Taking uploads in. Each is on disk before it is acknowledged, and many share one write."""

import asyncio
import sqlite3
import time
from collections.abc import Sequence

from grpc import StatusCode

from fednews.server.service.gateway.errors import CallError
from fednews.server.service.roster import NOT_ENROLLED, device_numbers
from fednews.server.service.state import State
from fednews.server.service.uploads.store import Stage, StoredTask, open_uploads
from fednews.shared.errors import DismissalError, RefusalError
from fednews.shared.gateway.calls import parse
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.upload import check_sizes, is_signed

MAX_WAITING_BYTES = 4_000_000_000  # of uploads that wait for the helper
MAX_QUEUED = 2000  # uploads in memory
# Uploads that come this close together share a write, which is most of the cost of a lone one.
GATHER_SECONDS = 0.05
Answer = pb.Receipt | CallError | RefusalError


class Intake:
    """Stores uploads for the event loop that it is used in. Several processes may each have one."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._database = open_uploads(state)
        self._queue: list[tuple[bytes, asyncio.Future[pb.Receipt]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def submit(self, data: bytes) -> pb.Receipt:
        """Store an upload, or raise the reason why not. One that is sent again is stored once."""
        if len(self._queue) >= MAX_QUEUED:
            raise CallError(StatusCode.UNAVAILABLE, "the server has too many uploads to write")
        receipt: asyncio.Future[pb.Receipt] = asyncio.get_running_loop().create_future()
        self._queue.append((data, receipt))
        if not self._writer or self._writer.done():
            self._writer = asyncio.create_task(self._write_queue())
        return await receipt

    async def _write_queue(self) -> None:
        while self._queue:
            await asyncio.sleep(GATHER_SECONDS)
            messages, receipts = zip(*self._queue, strict=True)
            self._queue = []
            answers: Sequence[pb.Receipt | Exception]
            try:
                answers = await asyncio.to_thread(self._store_all, messages)
            except Exception as error:  # nothing was stored, and every caller must hear so
                answers = [error] * len(receipts)
            for receipt, answer in zip(receipts, answers, strict=True):
                if receipt.cancelled():
                    continue
                if isinstance(answer, Exception):
                    receipt.set_exception(answer)
                else:
                    receipt.set_result(answer)

    def _store_all(self, messages: Sequence[bytes]) -> list[Answer]:
        uploads = [_authentic(data) for data in messages]
        identities = [each.identity for each in uploads if isinstance(each, pb.Upload)]
        with self._state.database.reading() as db:
            devices = device_numbers(db, identities)
        answers: list[Answer] = []
        with self._database.writing() as db:
            waiting = db.execute("SELECT total(waiting) FROM tasks").fetchone()[0]
            for upload in uploads:
                if not isinstance(upload, pb.Upload):
                    answers.append(upload)
                elif upload.identity not in devices:
                    answers.append(CallError(StatusCode.UNAUTHENTICATED, NOT_ENROLLED))
                else:
                    try:
                        answers.append(_store(db, upload, devices[upload.identity], waiting))
                    except (CallError, RefusalError) as refusal:
                        answers.append(refusal)
        return answers


def _authentic(data: bytes) -> pb.Upload | CallError | RefusalError:
    try:
        upload = parse(pb.Upload, data)
    except RefusalError as refusal:
        return refusal
    if not (upload.task and upload.leader_share):
        return RefusalError("the Upload message is malformed")
    if not is_signed(upload):
        return CallError(StatusCode.UNAUTHENTICATED, "the upload is not signed by its device")
    upload.DiscardUnknownFields()  # nothing is stored that was not signed
    return upload


def _store(db: sqlite3.Connection, upload: pb.Upload, device: int, waiting: float) -> pb.Receipt:
    """Store one upload, or raise before anything is written."""
    stored = StoredTask.find(db, upload.task)
    late = DismissalError("the upload is late: its task has closed, or never was open")
    if not stored:
        raise late
    check_sizes(upload, stored.task)
    query = "SELECT passed FROM nonces WHERE task = ? AND nonce = ?"
    if known := db.execute(query, (stored.number, upload.nonce)).fetchone():
        [passed] = known
        if passed == 0:
            raise CallError(StatusCode.FAILED_PRECONDITION, "the upload's proof has failed")
        return pb.Receipt(counted=bool(passed))
    if stored.stage != Stage.OPEN or time.time() >= stored.accepts_until:
        raise late
    if waiting * upload.ByteSize() >= MAX_WAITING_BYTES:
        raise CallError(StatusCode.UNAVAILABLE, "too many uploads are waiting for the helper")
    most = stored.terms.max_uploads
    counted = db.execute(
        "INSERT INTO senders VALUES (?1, ?2, 1)"
        " ON CONFLICT DO UPDATE SET uploads = uploads + 1 WHERE uploads < ?3",
        (stored.number, device, most),
    )
    if not counted.rowcount:
        reason = f"this device has reached the task's limit of uploads, which is {most}"
        raise CallError(StatusCode.PERMISSION_DENIED, reason)
    db.execute("INSERT INTO nonces (task, nonce) VALUES (?, ?)", (stored.number, upload.nonce))
    insert = "INSERT INTO waiting (task, upload) VALUES (?, ?)"
    db.execute(insert, (stored.number, upload.SerializeToString()))
    # Devices that saw the task before it was full have paid by now, so they get a little longer.
    db.execute(
        "UPDATE tasks SET taken = taken + 1, waiting = waiting + 1,"
        " accepts_until = iif(taken + 1 = quota, min(accepts_until, ?), accepts_until)"
        " WHERE number = ?",
        (time.time() + stored.grace, stored.number),
    )
    return pb.Receipt(counted=False)
