"""The ranking rules, on plain arrays."""

import numpy as np
import pytest

from fednews.shared.gateway import ranking
from fednews.shared.gateway.bundle import headline_key

COUNT, DIM = 300, 64
NO_HISTORY = np.zeros((0, DIM))


@pytest.fixture(params=range(3))
def draws(request):
    return np.random.default_rng(request.param)


def unit_vectors(draws):
    vectors = draws.normal(size=(COUNT, DIM))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def feed_of(personal, content, history=NO_HISTORY, diversity=0.2, count=10, **given):
    zeros = np.zeros(COUNT)
    fields = dict.fromkeys(["trend", "boost", "popularity"], zeros)
    fields |= dict.fromkeys(["pin", "showings"], zeros.astype(int))
    fields |= {"general": None, "ages": zeros + 99, "headlines": np.arange(COUNT)}
    candidates = ranking.Candidates(personal=personal, **fields | given)
    return ranking.rank(candidates, content.__getitem__, history, count, diversity)


def only(values):
    array = np.zeros(COUNT, np.array([*values.values()]).dtype)
    array[[*values]] = [*values.values()]
    return array


@pytest.mark.parametrize("lead", [0, 3, 100])
def test_a_feed_that_is_ignored_is_replaced_however_far_it_leads(draws, lead):
    content, scores = unit_vectors(draws), draws.normal(size=COUNT) + lead * (np.arange(COUNT) < 10)
    showings, feeds = np.zeros(COUNT, int), []
    for _ in range(9):
        feeds.append([pick.candidate for pick in feed_of(scores, content, showings=showings)])
        showings[feeds[-1]] += 1
    assert feeds[0] == feeds[3]  # a feed holds still at first
    assert len(set(feeds[0]) & set(feeds[8])) <= 5


@pytest.mark.parametrize(("clicks", "places"), [(1, 3), (3, 6), (5, 9), (6, 10)])
def test_a_short_history_chooses_only_its_share_of_places(draws, clicks, places):
    content, is_sport = unit_vectors(draws), np.arange(COUNT) >= 250
    general = -np.arange(COUNT) / COUNT if ranking.needs_general_scores(clicks, 0.2) else None
    feed = feed_of(1.0 * is_sport, content, content[-clicks:], general=general)
    assert sum(is_sport[pick.candidate] for pick in feed) == places


def test_pins_lead_in_order_and_no_headline_comes_twice(draws):
    headlines = np.arange(COUNT) // 100
    pin = only({250: 1, 5: 2, 7: 3})
    feed = feed_of(np.zeros(COUNT), unit_vectors(draws), pin=pin, headlines=headlines, diversity=0)
    assert [pick[:2] for pick in feed] == [(250, "pinned"), (5, "pinned"), (100, "other")]


def test_each_place_has_the_first_reason_that_holds(draws):
    content = np.eye(COUNT, DIM)
    feed = feed_of(
        -np.arange(COUNT, dtype=float),
        content,
        history=content[[9, 1, 0]],
        diversity=0,
        count=6,
        boost=only({0: 0.5}),
        trend=only({1: 0.2, 2: 0.2, 5: 0.05}),
        popularity=only({2: 0.2, 3: 0.2}),
        ages=np.array([0, 0, 0, 0, 23, *[-1] * (COUNT - 5)]),
    )
    assert [pick.reason for pick in feed] == "boosted read trending popular new other".split()
    assert feed[1].click == 1


def test_headlines_and_ages_are_compared_as_the_protocol_says():
    assert headline_key("a", " Ｃafé\u00a0 OPENS") == headline_key("b", "cafe\u0301 opens")
    assert headline_key("a", "Up 3-1") != headline_key("a", "Up 31")
    assert headline_key("a", "") != headline_key("b", "")
    ages = ranking.ages_at(10_000, np.array([0, 2801, 2800, 20_000]))
    assert ages.tolist() == [-1, 1, 2, 0]
