"""What a service's process needs when a command starts it: a log, and a way to be stopped."""

import logging
import signal
import threading


def as_service() -> threading.Event:
    """Send the log to standard error, and return an event that SIGTERM or Ctrl-C sets."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log = logging.getLogger("fednews")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop
