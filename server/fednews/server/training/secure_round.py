"""A round by secure aggregation, over any way of reaching devices."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from fednews.shared.aggregation.aggregator import Aggregator
from fednews.shared.errors import RefusalError
from fednews.shared.protocol.rounds import NoisySum, Replies, Requests, Round

# Delivers one stage, and returns what came back by its deadline. Devices are places on the roster.
Exchange = Callable[[Requests], Replies]


def secure_sums(
    round_: Round, identities: Sequence[bytes], exchange: Exchange
) -> list[NoisySum | None]:
    """Take all the round's cohorts through each stage together."""
    query = round_.query
    aggregators = []
    for cohort in round_.cohorts:
        keys = {member: identities[member] for member in cohort.members.tolist()}
        aggregators.append(Aggregator(cohort.mechanism, keys, query.digest))
    stage = 0
    while messages := {m: data for each in aggregators for m, data in each.requests.items()}:
        replies = exchange(Requests(query.number, stage, messages, query if stage == 0 else None))
        if stage == 0:
            _stop_if_refused(round_, replies)
        for aggregator in aggregators:
            for member in aggregator.requests.keys() & replies.messages.keys():
                with suppress(RefusalError):  # its sender counts as a dropout
                    aggregator.receive(member, replies.messages[member])
            aggregator.advance()
        stage += 1
    return [aggregator.result for aggregator in aggregators]


def _stop_if_refused(round_: Round, replies: Replies) -> None:
    """Devices that refuse will do so again, and more rounds would only spend others' budgets."""
    for cohort in round_.cohorts:
        willing = len(set(cohort.members.tolist()) - replies.refusals.keys())
        if willing >= cohort.mechanism.min_survivors:
            return
    count = len(replies.refusals)
    [(reason, _)] = Counter(replies.refusals.values()).most_common(1)
    raise RefusalError(
        f"{count:,} devices refused round {round_.query.number + 1}: {reason[:200]!r}"
    )
