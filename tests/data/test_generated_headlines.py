"""The texts of generated articles."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta

from fednews.shared.gateway.ranking import plain_headline
from fednews.simulations.generator import generate, recent_articles
from fednews.simulations.mind import read_news


def test_no_two_articles_share_a_title_even_in_the_largest_catalogue(tmp_path):
    generate(tmp_path, readers=1, articles=100_000)
    titles = read_news(tmp_path / "dev/news.tsv").titles
    assert len(set(map(plain_headline, titles))) == len(titles) == 100_000


def test_a_topic_is_named_by_many_phrases_and_each_is_marked_in_its_title(data):
    phrases = Counter()
    for line in (data / "dev/news.tsv").read_text().splitlines():
        _, _, topic, title, _, _, entities, _ = line.split("\t")
        [entity] = json.loads(entities)
        [phrase], [offset] = entity["SurfaceForms"], entity["OccurrenceOffsets"]
        assert title[offset:].startswith(phrase)
        if topic == "tennis":
            phrases[phrase.lower()] += 1
    assert max(phrases.values()) < phrases.total() / 5


def test_a_live_catalogue_has_sections_summaries_and_times_over_its_span():
    now = datetime(2030, 1, 10, tzinfo=UTC)
    articles = recent_articles(240, now, timedelta(days=3))
    assert len({article.title for article in articles}) == 240
    assert set(Counter(article.category for article in articles).values()) == {30}
    assert all(article.summary.count(".") == 2 for article in articles)
    assert {article.published.day for article in articles} == {7, 8, 9}
