"""Scores through the whole model, from the articles' text on."""

from typing import cast

import torch
from torch import Tensor

from fednews.server.recommending.article_table import ABSENT, ArticleTable, News
from fednews.server.recommending.device_model import Batch
from fednews.server.recommending.news_model import Encoded, NewsModel
from fednews.server.recommending.recommender import Recommender


def pooled_scores(recommender: Recommender, encoded: Encoded, batch: Batch) -> Tensor:
    """Return a batch's scores, for whoever holds all of its logs.

    Each distinct article is encoded once. The scores are [readers, impressions, candidates].
    """
    if recommender.architecture.personal_news or _is_looked_up(recommender):
        return own_scores(recommender, encoded, batch)
    absent = batch.history.new_zeros(1)  # so that ABSENT keeps its number, as the smallest
    flat = torch.cat([absent, batch.history.flatten(), batch.candidates.flatten()])
    distinct, numbers = flat.unique(return_inverse=True)
    articles = distinct[1:].long() - 1
    vectors = recommender.news(encoded, articles)
    article_table = ArticleTable.of(vectors, encoded.categories[articles])
    article_table = article_table.with_floor(recommender.news.floor_content(encoded, articles))
    sizes = [batch.history.numel(), batch.candidates.numel()]
    history_numbers, candidate_numbers = numbers[1:].split(sizes)
    history = article_table[history_numbers.view_as(batch.history)]
    candidates = article_table[candidate_numbers.view_as(batch.candidates)]
    scores: Tensor = recommender.user(*batch.with_context(history, candidates))
    return scores


def own_scores(recommender: Recommender, encoded: Encoded, batch: Batch) -> Tensor:
    """Return a batch's scores, with each reader's articles encoded for that reader alone.

    Readers' gradients then stay apart. The scores are [readers, impressions, candidates].
    """
    if _is_looked_up(recommender):
        head = recommender.news.default.head
        return cast(Tensor, recommender.user(*batch.adapted(encoded.article_table, head)))
    personal = None
    if recommender.architecture.personal_news and batch.personal is not None:
        personal = batch.personal[..., None, :]

    def encode(numbers: Tensor) -> News:
        """Return these articles, from a table that has a row of its own for each slot."""
        if personal is not None:
            numbers = numbers.expand(-1, personal.shape[1], -1)
        articles = (numbers.long() - 1).clamp(min=0)
        vectors = recommender.news(encoded, articles, personal=personal)
        categories = encoded.categories[articles]
        article_table = ArticleTable.of(vectors.flatten(0, -2), categories.flatten())
        floor = recommender.news.floor_content(encoded, articles.flatten())
        article_table = article_table.with_floor(floor)
        places = torch.arange(1, numbers.numel() + 1, device=numbers.device).view(numbers.shape)
        return article_table[places.masked_fill(numbers == ABSENT, ABSENT)]

    history = encode(batch.history)
    candidates = encode(batch.candidates)
    scores: Tensor = recommender.user(*batch.with_context(history, candidates))
    return scores


def _is_looked_up(recommender: Recommender) -> bool:
    """Whether only the linear head is trained, so that content can be read from a table."""
    return isinstance(recommender.news, NewsModel) and recommender.news.upper is None
