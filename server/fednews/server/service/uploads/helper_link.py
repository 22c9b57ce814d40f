"""The leader's calls to the helper."""

import ssl
import time
from pathlib import Path

import httpx
from google.protobuf.message import Message

from fednews.shared.errors import DismissalError, NetworkError
from fednews.shared.gateway import calls
from fednews.shared.uploads import sealing
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.task import HELPER_STATE_BYTES, Task
from fednews.shared.uploads.verification import HELPER_PATHS

TIMEOUT = httpx.Timeout(15.0, connect=5.0)
MAX_ANSWER_BYTES = 1_000_000


class HelperLink:
    """One helper, as the leader sees it. Every call may safely be made again."""

    def __init__(self, url: str, secret: str, authority: Path | None) -> None:
        self._url = url
        self._leader_key = sealing.leader_key(secret).hex()
        self._http = httpx.Client(
            headers={"authorization": f"Bearer {secret}", "content-type": calls.PROTOBUF},
            verify=ssl.create_default_context(cafile=authority),
            timeout=TIMEOUT,
            trust_env=not calls.is_local(url),  # a proxy would not reach loopback
        )

    def close(self) -> None:
        """Close the connection."""
        self._http.close()

    def keys(self) -> pb.HelperKeys:
        """Return the helper's signing key, and the sealing key that devices are to use."""
        keys = calls.parse(pb.HelperKeys, self._post("keys", pb.HelperKeys()))
        sealing.check_key(keys.sealing_key, keys.signing_key, time.time())
        if len(keys.sealing_key.helper_state) != HELPER_STATE_BYTES:
            raise NetworkError(f"the helper at {self._url} sent a malformed key")
        return keys

    def verify(self, batch: pb.Batch) -> pb.Verdicts:
        """Have the helper verify a batch, and add up its shares of the uploads that pass."""
        return calls.parse(pb.Verdicts, self._post("verify", batch))

    def release(self, task: Task) -> pb.SumShare:
        """Return the helper's share of a task's sum, with its noise."""
        return calls.parse(pb.SumShare, self._post("release", task.encode()))

    def _post(self, call: str, request: Message) -> bytes:
        """Raise DismissalError if the helper will never have the task, and else NetworkError."""
        url = self._url + HELPER_PATHS[call]
        answer = bytearray()
        try:
            with self._http.stream("POST", url, content=request.SerializeToString()) as response:
                for part in response.iter_raw():
                    answer += part
                    if len(answer) > MAX_ANSWER_BYTES:
                        raise NetworkError(f"the helper at {self._url} sent too long an answer")
        except httpx.HTTPError as error:
            raise NetworkError(f"cannot reach the helper at {self._url}: {error}") from error
        if response.status_code == httpx.codes.OK:
            return bytes(answer)
        reason = repr(answer[:200].decode(errors="replace"))
        if response.status_code == httpx.codes.GONE:
            raise DismissalError(f"the helper says {reason}")
        if response.status_code == httpx.codes.UNAUTHORIZED:
            reason += f". Its operator must start it with --leader {self._leader_key}"
        raise NetworkError(f"the helper at {self._url} answers {response.status_code}: {reason}")
