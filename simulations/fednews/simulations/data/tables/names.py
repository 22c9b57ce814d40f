"""What the columns of publishers' tables are called. Each list has the likeliest name first."""

import re
from collections.abc import Mapping, Sequence

Names = Mapping[str, Sequence[str]]  # for each role, what its column may be called

EVENT_NAMES: Names = {
    "reader": """
        reader reader_id user_id user visitor_id visitor uid userid_hash customer_id member_id
        subscriber_id user_pseudo_id client_id anonymous_id distinct_id device_id
    """.split(),
    "article": """
        article article_id news_id item_id item story_id content_id post_id doc_id document_id nid
    """.split(),
    "time": """
        time timestamp datetime event_time event_timestamp ts event_ts event_datetime occurred_at
        created_at click_time click_timestamp collector_tstamp server_time epoch date event_date
        day dt
    """.split(),
    "impression": ["impression", "impression_id", "request_id", "slate_id"],
}
# A column with one of these names is the label. One of the others is, if its values say so.
LABEL_NAMES = """
    clicked click is_click is_clicked label was_clicked has_clicked has_click did_click click_flag
    clicked_flag click_label clicks
""".split()
EVENT_KIND_NAMES = """
    event_type event event_name event_action action action_type interaction interaction_type
    behavior behaviour type kind
""".split()
ARTICLE_NAMES: Names = {
    "id": """
        id article_id news_id guid article item_id story_id content_id post_id nid uuid
    """.split(),
    "title": """
        title headline post_title article_title news_title story_title item_title title.rendered
        heading
    """.split(),
    "category": """
        category section categories category_name section_name category_str topic primary_category
        article_section sections topics channel category_id
    """.split(),
    "published": """
        published published_at published_time pubdate publish_date publish_time published_date
        publication_date date_published published_on first_published post_date_gmt post_date
        date_gmt date time timestamp datetime created_at created_at_ts created
    """.split(),
    "url": """
        url link permalink canonical_url article_url web_url post_url href loc
    """.split(),
}
# A server's catalogue may have these too. A column of views is never taken for the popularity
# unless it is named so, because that figure is published outside the privacy guarantee.
CATALOGUE_NAMES: Names = {
    **ARTICLE_NAMES,
    "summary": "summary description abstract excerpt standfirst teaser dek post_excerpt".split(),
    "image": """
        image image_url picture picture_url thumbnail thumbnail_url featured_image photo_url
        url_to_image image.url
    """.split(),
    "embargo": ["embargo", "embargo_until", "embargoed_until"],
    "pinned_until": ["pinned_until", "pin_until"],
    "popularity": ["popularity"],
}
POPULARITY_NAMES: Names = {
    "id": [*ARTICLE_NAMES["id"], *ARTICLE_NAMES["url"]],
    "popularity": "popularity views page_views visits visitors reads clicks count".split(),
}
# Inside a nested object, these are the nested thing's own.
_GENERAL = ("id", "url", "link", "title", "date", "time", "type", "kind", "label")


def plain(name: str) -> str:
    """Return a column's name in lower case, with letters and digits only, less RecBole's type."""
    name = re.sub(r":(token|float)(_seq)?$", "", name.strip().lower())
    return re.sub(r"[\W_]", "", name)


def matching(header: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the columns that have one of these names, in the order of the names."""
    spellings: dict[str, str] = {}
    for column in header:
        spellings.setdefault(plain(column), column)
    for column in header:  # like properties.article_id
        _, _, last = column.rpartition(".")
        if plain(last) not in _GENERAL:
            spellings.setdefault(plain(last), column)
    found = (spellings[plain(name)] for name in names if plain(name) in spellings)
    return list(dict.fromkeys(found))
