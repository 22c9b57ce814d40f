"""An invented catalogue for a live server, with no log of clicks."""

import random
from datetime import datetime, timedelta

from fednews.shared.gateway.article import Article
from fednews.simulations.generator.headlines import Newsroom
from fednews.simulations.generator.tones import TONES
from fednews.simulations.generator.topics import SUBJECTS_PER_TOPIC, TOPICS


def recent_articles(count: int, now: datetime, span: timedelta, seed: int = 0) -> list[Article]:
    """Return articles on every topic, newest first, at even steps over the `span` before `now`."""
    draws = random.Random(seed)
    newsroom = Newsroom(seed)
    topics = [number % len(TOPICS) for number in range(count)]
    draws.shuffle(topics)
    articles = []
    for number, topic in enumerate(topics, start=1):
        subject = draws.randrange(SUBJECTS_PER_TOPIC)
        story = newsroom.write(topic, subject, tone=draws.randrange(len(TONES)))
        article = Article(
            id=f"N{number}",
            title=story.title,
            category=TOPICS[topic].category,
            published=now - span * number / count,
            summary=story.summary,
        )
        articles.append(article)
    return articles
