"""The items of a feed: RSS, Atom, JSON Feed or a news sitemap."""

import html
import io
import json
import re
from contextlib import suppress
from html.entities import html5
from html.parser import HTMLParser
from typing import Any, NamedTuple
from urllib.parse import urljoin
from xml.etree import ElementTree

import polars as pl

from fednews.shared.configuration.decoding import encoding_of
from fednews.shared.errors import InputError
from fednews.simulations.data.delimited import TextFile
from fednews.simulations.data.tables.catalogue_columns import EXTRA

# Outside CDATA: an ampersand, with the entity that it starts if it does.
_AMPERSAND = re.compile(rb"<!\[CDATA\[.*?(?:\]\]>|\Z)|&(#\d+;|#[xX][\da-fA-F]+;|\w+;)?", re.DOTALL)
# feedparser would take these, which describe a picture or an episode, for the item's own.
_OF_MEDIA = re.compile(rb"(</?)(?:media|itunes):(keywords|category|title|description)\b")
_MAX_MARKUP = 20_000  # characters of a summary that are read. It is cut far shorter later
_MAX_EXTRA_NAMES = 100  # in one feed
_INLINE = {
    "a",
    "abbr",
    "b",
    "code",
    "em",
    "i",
    "mark",
    "small",
    "span",
    "strong",
    "sub",
    "sup",
    "u",
}


class Item(NamedTuple):
    """One entry, as its feed spells it."""

    id: str | None
    title: str | None
    category: str | None
    url: str | None
    published: str | None
    summary: str | None
    image: str | None
    extra: dict[str, str]


def read_feed(file: TextFile, content: bytes) -> pl.DataFrame | None:
    """Return `line` and the fields of each Item, or None if the content is no feed.

    Each extra field has a column of its own.
    """
    start = content[:4000].decode(encoding_of(content[:100], file.path), "replace").lstrip()
    if start.startswith("<"):
        is_sitemap = re.search(r"<(\w+:)?(urlset|sitemapindex)\b", start)
        read_items = _sitemap if is_sitemap else _rss_or_atom
        items = read_items(file, _well_escaped(content.lstrip()))
    elif start.startswith("{") and b"jsonfeed.org" in content:
        items = _json_feed(file, content)
    else:
        return None
    file.unit = "item"
    file.account.rows = len(items)
    columns = {name: [getattr(item, name) for item in items] for name in Item._fields}
    extras = columns.pop("extra")
    names = sorted({name for extra in extras for name in extra})
    if len(names) > _MAX_EXTRA_NAMES:
        raise InputError(f"{file.path} has over {_MAX_EXTRA_NAMES} kinds of extra field")
    for name in names:
        columns[EXTRA + name] = [extra.get(name) for extra in extras]
    rows = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    return rows.with_row_index("line", 1)


def _well_escaped(content: bytes) -> bytes:
    """Mend what XML forbids and feeds do all the same: a bare &, and HTML's entities.

    Left to itself, feedparser guesses, and turns Q&A into Q&A; and a link's &copy=2 into ©=2.
    """

    def mended(match: re.Match[bytes]) -> bytes:
        entity = (match[1] or b"").decode()
        if not match[0].startswith(b"&") or entity.startswith("#"):
            return match[0]
        if entity in html5:
            return "".join(f"&#{ord(character)};" for character in html5[entity]).encode()
        return b"&amp;" + match[0][1:]

    is_wide = b"\0" in content[:100]  # in UTF-16, bytes are not characters
    return content if is_wide else _AMPERSAND.sub(mended, content)


def _rss_or_atom(file: TextFile, content: bytes) -> list[Item]:
    import feedparser

    content = _OF_MEDIA.sub(rb"\1unread-\2", content)
    # As a stream, because feedparser would fetch a text that looks like an address.
    feed = feedparser.parse(io.BytesIO(content), sanitize_html=False)
    problem = str(feed.get("bozo_exception", ""))
    if not feed.get("version") or re.search("no element found|unclosed", problem):
        raise InputError(f"{file.path} is not a whole RSS or Atom feed")
    items = []
    for entry in feed.entries:
        title = entry.get("title", "")
        if "html" in entry.get("title_detail", {}).get("type", ""):
            title = re.sub(r"</?[A-Za-z][^<>]*>", "", title)
        link = entry.get("link") or ""
        if entry.get("guidislink") and link == entry.get("id") and "://" not in link:
            link = ""  # feedparser takes an id for a link when there is none
        tags = entry.get("tags")
        category = tags[0].get("term") if tags else None
        fields = dict(entry)  # without its guesses at a missing key
        items.append(
            Item(
                id=entry.get("id"),
                title=_unescaped(title),
                category=_unescaped(category or ""),
                url=_absolute(link, feed.feed.get("link")),
                published=fields.get("published") or fields.get("updated"),
                summary=_summary(fields),
                image=_absolute(_picture(fields), feed.feed.get("link")),
                extra=_extra_elements(fields),
            )
        )
    return items


def _summary(entry: dict[str, Any]) -> str:
    """Return an entry's summary as plain text. feedparser takes its content if it has none."""
    [content, *_] = entry.get("content") or [{}]
    kind = (entry.get("summary_detail") or content).get("type", "html")
    summary = _text(entry.get("summary")) or ""
    return _without_markup(summary) if "html" in kind else summary


def _picture(entry: dict[str, Any]) -> str:
    """Return the address of an entry's picture. One inside its text may be a tracker's."""
    for media in entry.get("media_content", []):
        kind = media.get("medium") or media.get("type") or "image"
        if kind.startswith("image") and media.get("url"):
            return str(media["url"])
    for thumbnail in entry.get("media_thumbnail", []):
        if thumbnail.get("url"):
            return str(thumbnail["url"])
    for link in entry.get("links", []):
        if link.get("rel") == "enclosure" and link.get("type", "").startswith("image"):
            return str(link.get("href", ""))
    return ""


def _extra_elements(entry: dict[str, Any]) -> dict[str, str]:
    """Return an entry's author, and its elements like <extra:NAME>."""
    extra = {"author": _unescaped(entry.get("author_detail", {}).get("name") or "")}
    for key, value in entry.items():
        if key.startswith("extra_") and isinstance(value, str):
            extra[key.removeprefix("extra_")] = value
    return extra


def _sitemap(file: TextFile, content: bytes) -> list[Item]:
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{file.path} is not a whole sitemap: {error}") from error
    if root.find("{*}url/{*}news") is None:
        raise InputError(
            f"{file.path} has no titles; give a news sitemap, and not an index of them"
        )
    return [
        Item(
            id=None,
            title=_unescaped(url.findtext("{*}news/{*}title") or ""),
            category=None,
            url=url.findtext("{*}loc"),
            published=url.findtext("{*}news/{*}publication_date") or url.findtext("{*}lastmod"),
            summary=None,
            image=url.findtext("{*}image/{*}loc"),
            extra={},
        )
        for url in root.iterfind("{*}url")
    ]


def _json_feed(file: TextFile, content: bytes) -> list[Item]:
    try:
        feed = json.loads(content, parse_int=str, parse_float=str)
        entries = [entry if isinstance(entry, dict) else {} for entry in feed["items"]]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"{file.path} is not a whole JSON Feed") from error
    home = _text(feed.get("home_page_url") or feed.get("feed_url"))
    items = []
    for entry in entries:
        tags = entry.get("tags")
        link = _text(entry.get("url")) or _text(entry.get("external_url")) or ""
        items.append(
            Item(
                id=_text(entry.get("id")),
                title=_text(entry.get("title")),
                category=_text(tags[0]) if isinstance(tags, list) and tags else None,
                url=_absolute(link, home),
                published=_text(entry.get("date_published") or entry.get("date_modified")),
                summary=_json_summary(entry),
                image=_absolute(_text(entry.get("image") or entry.get("banner_image")) or "", home),
                extra=_json_extra(entry),
            )
        )
    return items


def _json_summary(entry: dict[str, Any]) -> str:
    plain = _text(entry.get("summary")) or _text(entry.get("content_text"))
    return plain or _without_markup(_text(entry.get("content_html")) or "")


def _json_extra(entry: dict[str, Any]) -> dict[str, str]:
    """Return an item's first author, and the plain values in its extension `_extra`."""
    extra = {}
    match entry:
        case {"authors": [{"name": name}, *_]} | {"author": {"name": name}}:
            extra["author"] = _text(name) or ""
    if isinstance(own := entry.get("_extra"), dict):
        for name, value in own.items():
            text = json.dumps(value) if isinstance(value, bool) else _text(value)
            extra[_text(name) or ""] = text or ""
    return extra


class _TextOfMarkup(HTMLParser):
    """Collects the text that a browser would show of some HTML."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._is_code = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.handle_endtag(tag)
        self._is_code = tag in ("script", "style")

    def handle_endtag(self, tag: str) -> None:
        self._is_code = False
        if tag not in _INLINE:
            self.parts.append(" ")

    def handle_data(self, data: str) -> None:
        if not self._is_code:
            self.parts.append(data)


def _without_markup(markup: str) -> str:
    parser = _TextOfMarkup()
    with suppress(AssertionError):  # which older Pythons raise for a malformed <![ section
        parser.feed(markup[:_MAX_MARKUP])
        parser.close()
    return "".join(parser.parts)


def _text(value: Any) -> str | None:
    """Return a value if it is text, with ? for any half of a character that JSON spelled."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else None


def _unescaped(text: str) -> str:
    """Decode whole entities only, so that R&D and &copy=2 stay as they are."""
    return re.sub(r"&#?\w+;", lambda match: html.unescape(match[0]), text)


def _absolute(link: str, home: str | None) -> str:
    """Resolve a link against the feed's home page. One that cannot be parsed stays as it is."""
    with suppress(ValueError):
        return urljoin(home or "", link.strip()) if link.strip() else ""
    return link
