"""Mending what was stored while the server's clock was ahead.

Nothing is ever stored with a time in the future. So any such time is a mistake, and waiting for it
would hold up training or trending for as long as the clock was wrong.
"""

import logging
import time

from fednews.server.service import articles
from fednews.server.service.state import State

# A clock that is set back by less than this only makes a round a little late.
TOLERANCE_SECONDS = 60
_LATEST_TIMES = [
    "SELECT opened FROM rounds ORDER BY number DESC LIMIT 1",
    "SELECT time FROM cohorts ORDER BY number DESC LIMIT 1",
    "SELECT max(start) FROM trend_cohorts",
    "SELECT published FROM articles WHERE standing = 'live' ORDER BY number DESC LIMIT 1",
]
_CORRECTIONS = [
    "UPDATE rounds SET opened = :now WHERE opened > :now",
    "UPDATE cohorts SET time = :now WHERE time > :now",
    # These sums are for windows that have not come, and would be taken for theirs.
    "UPDATE trend_cohorts SET start = 0, total = NULL WHERE start > :now",
    "UPDATE devices SET last_window = :now WHERE last_window > :now",
    "UPDATE files SET dropped = :now WHERE dropped > :now",
]
log = logging.getLogger("fednews")


def mend_future_times(state: State) -> bool:
    """Bring times in the future back to now, and return whether there were any."""
    with state.database.reading() as db:
        rows = [db.execute(query).fetchone() for query in _LATEST_TIMES]
    now = time.time()
    times = [row[0] for row in rows if row and row[0] is not None]
    latest = max(times, default=0)
    if latest <= now + TOLERANCE_SECONDS:
        return False
    with state.database.writing() as db:
        for statement in _CORRECTIONS:
            db.execute(statement, {"now": int(now)})
        articles.date_back(db, int(now))
    days = (latest - now) / 86_400
    log.warning("The clock has gone back by %.3g days. Later times now count as the present", days)
    return True
