"""docs/upload-vectors.json holds the two SDKs together: client/web/test reads it too.

Run this file to write the vectors again.
"""

import hashlib
import json
import math
import random
import tempfile
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from fednews.client import Policy
from fednews.client.feed import onnx_graph
from fednews.client.feed.history import History, Unsent
from fednews.client.ledger.spending import DeviceLedger, period_start
from fednews.client.ledger.uploads import UploadLedger
from fednews.client.store import open_store
from fednews.shared.catalogue import InputShape
from fednews.shared.gateway import ranking
from fednews.shared.privacy.accounting import Budget
from fednews.shared.protocol import pacing, trending
from fednews.shared.uploads import trend_codes
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.mechanism import UploadMechanism, squared_bound_for
from fednews.shared.uploads.task import TRAINING, TRENDING, Task

FILE = Path(__file__).parents[2] / "docs" / "upload-vectors.json"
START = 1_800_000_000
HOUR, DAY = 3600, 86_400


def at(moment):
    return mock.patch("time.time", return_value=moment)


def task_of(kind, length, levels, opens=START, seconds=HOUR, variance=800):
    mechanism = UploadMechanism(length, levels, 0.7, squared_bound_for(length, levels), variance)
    return Task(kind, bytes(range(32)), mechanism, opens, opens + seconds, bytes(32), bytes(16))


def offer_of(task, **pace):
    terms = {"max_uploads": 3, "turn_seconds": HOUR, "max_turns": 2} | pace
    return pb.TaskOffer(task=task.encode(), **terms)


def upload(kind, length, levels):
    """A task's id, its rotation of a vector, and its shares of some integers."""
    draws = random.Random(length)
    task = task_of(kind, length, levels)
    vector = [round(draws.uniform(-0.4, 0.4), 2) for _ in range(length)]
    steps = task.rotated(task.mechanism.clipped(np.array([vector])))[0]
    shifted = [draws.randrange(levels) for _ in range(length)]
    nonce, randomness = draws.randbytes(16), draws.randbytes(128)
    shards = task.prio3.shard(np.array(shifted), nonce, randomness)
    return {
        "offer": offer_of(task).SerializeToString().hex(),
        "id": task.id.hex(),
        "vector": vector,
        "steps": [round(float(step), 5) for step in steps],
        "shifted_integers": shifted,
        "nonce": nonce.hex(),
        "randomness": randomness.hex(),
        "public_share": shards.public_share.hex(),
        "leader_share_sha256": hashlib.sha256(shards.leader_share).hexdigest(),
        "helper_share": shards.helper_share.hex(),
    }


def trend_vector():
    """A list of three with one click, and a lone click."""
    window = trending.Window(START)
    ids, scores = ["N1", "N2", "é3", "N4"], [0.5, -0.25, 0.125, 1.0]
    clicked, is_lone = np.array([False, True, False, True]), np.arange(4) == 3
    logits = trending.PAIRWISE_SHARPNESS * np.array(scores)
    expected = trending.expected_clicks(logits, clicked, is_lone.astype(np.int64))
    keys = trending.article_keys(ids)
    reports = trending.Reports(np.zeros(4, np.int64), keys, clicked, expected, is_lone)
    [vector] = trend_codes.vectors(window, reports, devices=1)
    return {
        "opens": START,
        "name": window.name.hex(),
        "impressions": [
            {"ids": ids[part], "scores": scores[part], "clicked": clicked[part].tolist()}
            for part in (slice(3), slice(3, 4))
        ],
        "vector": [round(float(value), 6) for value in vector],
    }


def ledger(folder, renew_days):
    """Uploads to tasks of both kinds until the budget is gone, and then with a clock set back."""
    policy = Policy(epsilon=2, renew_days=renew_days)
    store = open_store(folder / f"ledger-{renew_days}.db")
    draws = random.Random(1)
    steps = []
    for hour in [0, 1, 2, 30, 31, 60, 100, 1]:
        opens = START + hour * HOUR
        round_, window = task_of(TRAINING, 6, 15, opens), task_of(TRENDING, 6, 7, opens, 600, 128)
        for minute, task in enumerate([round_, window, round_, window, window, round_, window]):
            integers = [draws.choice([-2, -1, 0, 1, 2]) * (minute != 4) for _ in range(6)]
            offer, now = offer_of(task), opens + 60.5 * minute
            with at(now), store.writing() as db:
                account = UploadLedger(db, policy, offer, now, period_start(policy))
                step = {"now": now, "offer": offer.SerializeToString().hex(), "integers": integers}
                step["obstacle"] = account.obstacle()
                if not step["obstacle"]:
                    step["squared_limit"] = int(account.squared_limit()[0])
                    step["sent"] = account.charge(np.array(integers)).tolist()
                    spending = asdict(DeviceLedger(db, policy).spending())
                    names = ["spent", "lifetime_epsilon", "rounds", "windows", "uploads"]
                    step |= {name: spending[name] for name in names}
            steps.append(step)
    return {"epsilon": policy.epsilon, "renew_days": renew_days, "steps": steps}


def history(folder):
    """A reader's calls over five days, with a retention of three, and what is read of them."""
    draws = random.Random(2)
    store = open_store(folder / "history.db")
    lists = [[f"a{each}" for each in draws.sample(range(20), size)] for size in (1, 3, 5, 8, 9, 9)]
    calls, now = [], START
    for number in range(40):
        now += draws.choice([60, 600, 1500, DAY // 2])
        shown = draws.choice(lists)
        clicked = draws.sample(shown, min(len(shown), draws.choice([0, 1, 1, 3])))
        with at(now), store.writing() as db:
            History(db, 3).record(shown, clicked)
            calls.append({"now": now, "shown": shown, "clicked": clicked})
            if number == 33:
                calls[-1]["forget"] = History(db, 3).clicks()[-1]
                History(db, 3).erase_click(calls[-1]["forget"])

    shape = InputShape(history=4, impressions=5, candidates=5)
    unknown = ["a3", "a7"]
    unsent = Unsent(since=now - 2 * DAY, lone_since=now - DAY, until=now - 30)

    def known(ids):
        return [id_ for id_ in ids if id_ not in unknown]

    with at(now), store.reading() as db:
        stored = History(db, 3)
        for_trending = InputShape(shape.history, shape.impressions, trending.MAX_CANDIDATES)
        return {
            "retention_days": 3,
            "calls": calls,
            "shape": asdict(shape),
            "unknown": unknown,
            "unsent": unsent._asdict(),
            "clicks": stored.clicks(),
            "showings": dict(stored.showings()),
            "training": list(map(asdict, stored.examples(shape, known))),
            "trending": list(map(asdict, stored.newly_clicked(for_trending, known, unsent))),
        }


def feeds():
    """One set of candidates, ranked for histories of several lengths."""
    draws = random.Random(3)

    def column(*choices):
        return [draws.choice(choices) for _ in range(60)]

    step = 1 / 128
    codes = [[draws.randint(-60, 60) for _ in range(6)] for _ in range(68)]
    content = np.array(codes, np.float32) * step
    columns = {
        "personal": [draws.randint(-64, 64) / 64 for _ in range(60)],
        "general": [draws.randint(-64, 64) / 64 for _ in range(60)],
        "trend": column(0, 0, 0, 0.0625, 0.5, -0.5),
        "boost": column(*[0] * 15, 1),
        "popularity": column(0, 0, 0, 0.25),
        "pin": [{50: 1, 10: 2}.get(place, 0) for place in range(60)],
        "showings": column(0, 0, 3, 4, 8),
        "ages": column(-1, 2, 23, 24, 100),
        "headlines": column(*range(50)),
    }
    cases = []
    for clicks, count, diversity in [(0, 10, 0.2), (1, 12, 0.2), (3, 2, 0), (8, 99, 0.7)]:
        given = {name: np.array(values) for name, values in columns.items()}
        if not ranking.needs_general_scores(clicks, diversity):
            given["general"] = None
        read = content[60 : 60 + clicks]
        picks = ranking.rank(
            ranking.Candidates(**given), content.__getitem__, read, count, diversity
        )
        terms = {"clicks": clicks, "count": count, "diversity": diversity}
        cases.append(terms | {"picks": list(map(list, picks))})
    return columns | {"step": step, "codes": codes[:60], "history": codes[60:], "cases": cases}


def vectors(folder):
    budgets = [Budget(*each) for each in [(2, 1e-6), (0.01, 1e-9), (0.5, 1e-3), (8, 1e-6)]]
    ticks = [(START, 0.0, 60), (START + 14.9, 0.25, 60), (START + 15, 0.25, 60), (START, 0.9, 7)]
    titles = ["  Ｈello\u00a0 WORLD\n", "ﬁnal Straße", "İstanbul ΟΔΟΣ"]
    return {
        "uploads": [upload(TRAINING, 23, 15), upload(TRENDING, trend_codes.LENGTH, 7)],
        "trend_vector": trend_vector(),
        "budgets": [[each.epsilon, each.delta, each.order, each.renyi_limit] for each in budgets],
        "ticks": [[*terms, float(pacing.next_tick(*terms))] for terms in ticks],
        "ledgers": [ledger(folder, None), ledger(folder, 1.5)],
        "history": history(folder),
        "headlines": [[title, ranking.plain_headline(title)] for title in titles],
        "feeds": feeds(),
        "operators": {
            "arithmetic": [name.decode() for name in onnx_graph.ARITHMETIC],
            "reshaping": [name.decode() for name in onnx_graph.RESHAPING],
        },
    }


def leaves(value, path=""):
    """Yield each number or text in a JSON value, with its path."""
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(each, f"{path}/{key}")
    else:
        yield path, value


def test_the_published_vectors_are_what_the_python_sdk_computes(tmp_path):
    published = dict(leaves(json.loads(FILE.read_text(encoding="utf-8"))))
    assert dict(leaves(vectors(tmp_path))) == pytest.approx(published, abs=2e-5)


def test_the_vectors_reach_every_rule():
    published = json.loads(FILE.read_text(encoding="utf-8"))
    for_life, renewing = (each["steps"] for each in published["ledgers"])
    paid = [step for step in for_life if not step["obstacle"]]
    assert len({step["obstacle"] for step in for_life}) == 4
    assert any(any(step["integers"]) and not any(step["sent"]) for step in paid)
    assert 1.9 < paid[-1]["spent"] <= 2
    assert max(step.get("lifetime_epsilon", -math.inf) for step in renewing) > 2
    reasons = {pick[1] for case in published["feeds"]["cases"] for pick in case["picks"]}
    assert len(reasons) == 7


def as_text(value, indent=""):
    """Return JSON with a line for each field, and for each item of a list of objects."""
    if isinstance(value, dict) and len(json.dumps(value)) > 600:
        inner = indent + " "
        lines = [f'{inner}"{key}": {as_text(each, inner)}' for key, each in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        lines = [f"{indent} {as_text(each, indent + ' ')}" for each in value]
        return "[\n" + ",\n".join(lines) + f"\n{indent}]"
    return json.dumps(value, separators=(",", ":"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        FILE.write_text(as_text(vectors(Path(scratch))) + "\n", encoding="utf-8")
