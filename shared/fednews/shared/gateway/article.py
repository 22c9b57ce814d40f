"""An article as operators and apps see it, and the limits on its texts."""

import json
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import Literal

from fednews.shared.errors import InputError
from fednews.shared.gateway.ranking import ReasonKind

# In characters. With these, the details of a full file stay under the largest size of a file.
MAX_SUMMARY = 300
MAX_IMAGE = 2000
MAX_EXTRA = 1000  # of all extra fields together, as JSON
_REASONS = {
    "pinned": "pinned by the editors",
    "boosted": "chosen by the editors",
    "read": "because you read “{title}”",
    "similar": "similar to “{title}”",
    "trending": "trending",
    "popular": "popular",
    "new": "new",
    "other": "more news",
}


@dataclass(frozen=True)
class Reason:
    """Why an article was recommended. As text, it is a phrase in English to show the reader."""

    kind: ReasonKind | Literal["similar"]
    # For "read" and "similar": the id and the title of the article that led to it.
    article: str = ""
    title: str = ""

    def __str__(self) -> str:
        return _REASONS[self.kind].format(title=self.title or "an earlier story")


@dataclass(frozen=True)
class Article:
    """One article, as an operator publishes it and a feed shows it.

    Articles are compared and hashed by their first five fields only.
    """

    id: str
    title: str
    category: str = ""
    url: str = ""
    published: datetime | None = None
    _: KW_ONLY
    summary: str = field(default="", compare=False, repr=False)
    image: str = field(default="", compare=False, repr=False)  # a picture's address
    extra: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    # Set by the SDK, on what it recommends.
    reason: Reason | None = field(default=None, compare=False, repr=False)
    # Set by an editor, on what is added to a server. Devices never see them here.
    embargo: datetime | None = field(default=None, compare=False, repr=False)
    pinned_until: datetime | None = field(default=None, compare=False, repr=False)
    popularity: float | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class ArticleWithVector(Article):
    """An operator's article, with a vector of their own to use in place of an encoder's."""

    vector: bytes = field(default=b"", repr=False)  # float32


def is_web_address(text: str) -> bool:
    """Return whether an address is safe to link to, as one of `javascript:` is not."""
    return bool(re.match(r"(?i)https?://", text))


def shortened(summary: str) -> str:
    """Return a summary of at most MAX_SUMMARY characters, cut between words if it has any."""
    if len(summary) <= MAX_SUMMARY:
        return summary
    start = summary[:MAX_SUMMARY]
    space = start.rfind(" ", MAX_SUMMARY // 2)  # or else -1, which leaves room for the ellipsis
    return start[:space] + "…"


def require_fit_details(article: Article) -> None:
    """Refuse an article whose picture, extra fields or editors' times cannot be used."""
    texts = [article.summary, article.image, *article.extra, *article.extra.values()]
    times = [time for time in (article.embargo, article.pinned_until) if time is not None]
    if not all(isinstance(text, str) for text in texts):
        cause = "its summary, image and extra fields must all be text"
    elif article.image and not (is_web_address(article.image) and len(article.image) <= MAX_IMAGE):
        cause = f"its image must be an http or https address of up to {MAX_IMAGE:,} characters"
    elif len(extra_as_json(article.extra)) > MAX_EXTRA:
        cause = f"its extra fields are over {MAX_EXTRA:,} characters long, as JSON"
    elif not all(isinstance(time, datetime) and time.tzinfo for time in times):
        cause = "its embargo and pinned_until must be datetimes with a time zone"
    else:
        return
    raise InputError(f"the article {article.id!r} cannot be published: {cause}. Nothing was added")


def extra_as_json(extra: Mapping[str, str]) -> str:
    """Return extra fields as they are stored and published, which for none is an empty text."""
    if not extra:
        return ""
    return json.dumps(dict(extra), ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def extra_from_json(text: str) -> dict[str, str]:
    """Read what `extra_as_json` wrote. Whatever else a server may have sent is left out."""
    try:
        fields = json.loads(text or "{}").items()
    except (ValueError, AttributeError, RecursionError):
        return {}
    return {name: value for name, value in fields if isinstance(value, str)}
