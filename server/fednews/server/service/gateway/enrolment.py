"""Answering devices that ask to enrol, with a token or, if the operator allows it, with none."""

import asyncio

from grpc import StatusCode

from fednews.server.service import roster
from fednews.server.service.access_options import AccessOptions
from fednews.server.service.gateway.errors import CallError
from fednews.server.service.gateway.rates import Rates
from fednews.server.service.state import State
from fednews.shared.errors import RefusalError
from fednews.shared.gateway.tokens import OPEN_TOKEN

HOUR = 3600


class Enrolment:
    """Puts devices on the roster. The limits on open enrolment are this process's own."""

    def __init__(self, state: State, options: AccessOptions) -> None:
        self._state = state
        self._options = options
        self._by_caller = Rates(options.enrolments_per_address / HOUR, burst_seconds=HOUR)
        self._overall = Rates(options.enrolments_per_hour / HOUR, burst_seconds=HOUR)

    async def enrol(self, token: str, identity: bytes, caller: str) -> None:
        """Enrol a device, or raise the reason why not. It may safely ask again."""
        if token not in ("", OPEN_TOKEN):
            await asyncio.to_thread(roster.enrol, self._state, token, identity)
        elif not self._options.open_enrolment:
            raise RefusalError("this server has no open enrolment; a device needs a token from it")
        elif not await asyncio.to_thread(roster.is_enrolled, self._state, identity):
            self._spend(caller)
            await asyncio.to_thread(roster.enrol_openly, self._state, identity)

    def _spend(self, caller: str) -> None:
        # In this order, so that one address that keeps asking cannot use up everyone's limit.
        if not self._by_caller.allow(caller):
            limit = self._options.enrolments_per_address
            reason = f"this address is over the limit of {limit:,} new devices an hour"
            raise CallError(StatusCode.RESOURCE_EXHAUSTED, reason)
        if not self._overall.allow("all"):
            limit = self._options.enrolments_per_hour
            reason = f"the server is over its limit of {limit:,} new devices an hour"
            raise CallError(StatusCode.RESOURCE_EXHAUSTED, reason)
