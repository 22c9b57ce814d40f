"""Writing articles' headlines and summaries, so that no headline is used twice."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass

from fednews.simulations.generator.tones import TONES, Tone
from fednews.simulations.generator.topics import CATEGORIES, TOPICS, Topic

# What stands before a headline. A large catalogue needs them, once all the plain ones are used.
KICKERS = [
    "",
    *(f"{region} edition: " for region in ("North", "South", "East", "West", "City", "Valley")),
    *(f"{time} briefing: " for time in ("Morning", "Midday", "Evening", "Weekend")),
]


@dataclass(frozen=True)
class Story:
    """The texts of one article."""

    title: str
    summary: str
    phrase: str  # the words of the title that name its subject


class Newsroom:
    """Writes stories, each with a title of its own. There are enough for 100,000 random ones."""

    def __init__(self, seed: int) -> None:
        self._draws = random.Random(seed)
        self._unused: dict[tuple[int, int, int], Iterator[Story]] = {}

    def write(self, topic: int, subject: int, tone: int) -> Story:
        """Return a new story. The arguments are places in TOPICS, in its subjects and in TONES."""
        kind = (topic, subject, tone)
        if kind not in self._unused:
            self._unused[kind] = self._stories(TOPICS[topic], subject, TONES[tone])
        return next(self._unused[kind])

    def _stories(self, topic: Topic, subject: int, tone: Tone) -> Iterator[Story]:
        """Yield every story of one kind once, in a random order, and the plain ones first."""
        category = CATEGORIES[topic.category]
        pairs = list(itertools.product(topic.phrases(subject), tone.headlines))
        self._draws.shuffle(pairs)
        for kicker, (phrase, headline) in itertools.product(KICKERS, pairs):
            words = {"subject": phrase, "experts": category.experts, "public": category.public}
            words |= {_capitalised(gap): _capitalised(text) for gap, text in words.items()}
            remark = self._draws.choice(topic.remarks)
            closing = self._draws.choice(tone.closings).format_map(words)
            yield Story(
                title=kicker + headline.format_map(words),
                summary=f"{remark} {closing}",
                phrase=words["Subject" if "{Subject}" in headline else "subject"],
            )


def _capitalised(text: str) -> str:
    """Return the text with a capital first letter. Unlike `str.capitalize`, it keeps the others."""
    return text[0].upper() + text[1:]
