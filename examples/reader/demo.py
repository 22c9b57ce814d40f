"""Start a leader, a helper, a crowd and the reader's page, in a folder that is then removed."""

import argparse
import csv
import itertools
import signal
import sys
import tempfile
import threading
import time
import webbrowser
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from aggregators import Flags, running_helper, running_leader
from fednews.client import Article, InputError, Policy
from fednews.server.service.endpoint import allow_many_connections
from fednews.simulations.crowd import Crowd
from fednews.simulations.generator import recent_articles
from static_host import StaticHost
from web_sdk import build_sdk

DAYS = 3
ARTICLES_A_DAY = 200
# A month of a real site's plan in twenty minutes, so that there is something to watch. With more
# turns of trending, the noise would drown so small a crowd.
PLAN = ["--horizon", "20m", "--trending-window", "1m", "--trending-turns", "4"]
SECONDS_BETWEEN_STORIES = 60
# The whole crowd has one address, which so needs more than the usual allowances.
ACCESS = ["--open-enrolment", "--enrolments-per-address", "20000", "--calls-per-second", "100000"]
OPEN_TOKEN = "open"
CROWD_COMPUTE_SECONDS = 2  # its devices share one process, and any that run late send zeros


def run(args: argparse.Namespace, leader_flags: list[str], cleanup: ExitStack) -> None:
    """Start everything, and keep the crowd reading. `cleanup` stops it all again."""
    _say("Building the web SDK")
    sdk = build_sdk()
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fednews-")))
    articles = recent_articles(DAYS * ARTICLES_A_DAY, datetime.now(UTC), timedelta(days=DAYS))
    write_catalogue(articles, folder / "articles.csv")
    host = cleanup.enter_context(StaticHost(folder / "site"))

    _say(f"Starting the helper and the leader. The leader's state is in {folder / 'leader'}")
    helper = cleanup.enter_context(running_helper(folder / "helper"))
    flags: Flags = ["--catalog", folder / "articles.csv", "--helper", helper.url]
    flags += ["--origins", host.origin, "--population", str(args.crowd), *PLAN, *ACCESS]
    leader = cleanup.enter_context(running_leader(folder / "leader", [*flags, *leader_flags]))

    settings = {
        "server": leader,
        "token": OPEN_TOKEN,
        "helper": helper.key,
        "uploadSeconds": args.every,
        "sections": sorted({article.category for article in articles}),
    }
    cleanup.enter_context(host.serving(sdk, settings))
    _say(f"Open {host.origin} (Ctrl-C stops everything)")
    if not args.no_browser:  # apart, because some browsers return only when they are closed
        threading.Thread(target=webbrowser.open, args=[host.origin], daemon=True).start()

    _say(f"Enrolling {args.crowd} simulated devices")
    allow_many_connections()
    policy = Policy(helper=helper.key, compute_seconds=CROWD_COMPUTE_SECONDS)
    crowd = Crowd(folder / "crowd", [OPEN_TOKEN] * args.crowd, leader, policy=policy)
    cleanup.enter_context(closing(crowd))
    # These are too old to trend, so the crowd keeps its turns of trending for the big stories.
    crowd.browse(articles[2 * ARTICLES_A_DAY :])
    crowd.upload()  # to the first round of training
    for story in itertools.cycle(articles[ARTICLES_A_DAY // 10 : ARTICLES_A_DAY]):
        crowd.upload(story)
        time.sleep(SECONDS_BETWEEN_STORIES)


def write_catalogue(articles: Sequence[Article], path: Path) -> None:
    """Write articles as the CSV file that a publisher would give to `fednews serve`."""
    columns = ["id", "title", "category", "published", "summary"]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([getattr(article, name) for name in columns] for article in articles)


def _say(line: str) -> None:
    print(line, flush=True)


def _arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to `fednews serve`.", allow_abbrev=False
    )
    parser.add_argument("--crowd", type=int, default=200, help="the number of simulated devices")
    parser.add_argument(
        "--every", type=float, default=20, help="seconds between the page's uploads"
    )
    parser.add_argument("--no-browser", action="store_true", help="only print the page's address")
    args, leader_flags = parser.parse_known_args()
    if not 2 <= args.crowd <= 2000:
        parser.error("--crowd must be from 2 to 2,000")
    if not 2 <= args.every <= 3600:
        parser.error("--every must be from 2 to 3,600")
    return args, leader_flags


def main() -> None:
    """Run the demo until Ctrl-C, SIGTERM or the closing of its terminal."""
    args, leader_flags = _arguments()
    for stopping in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stopping, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), ExitStack() as cleanup:
            run(args, leader_flags, cleanup)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
