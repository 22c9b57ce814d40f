"""Scores through the whole model, from the articles' text on."""

from typing import cast

import torch
from torch import Tensor

from fednews.server.recommending.article_table import ABSENT, ArticleTable, News
from fednews.server.recommending.device_model import Batch
from fednews.server.recommending.news_model import Encoded, NewsModel
from fednews.server.recommending.recommender import Recommender


def pooled_scores(recommender: Recommender, encoded: Encoded, batch: Batch) -> Tensor:
    """Encode each distinct article once, for whoever holds all the batch's logs."""
    if recommender.architecture.personal_news or _is_looked_up(recommender):
        return own_scores(recommender, encoded, batch)
    absent = batch.history.new_zeros(1)
    flat = torch.cat([absent, batch.history.flatten(), batch.candidates.flatten()])
    distinct, numbers = flat.unique(return_inverse=True)
    articles = distinct[1:].long() - 1
    article_table = ArticleTable.of(
        recommender.news(encoded, articles), encoded.categories[articles]
    )
    history, candidates = numbers[1:].split([batch.history.numel(), batch.candidates.numel()])
    shelved = (
        article_table[history.view_as(batch.history)],
        article_table[candidates.view_as(batch.candidates)],
    )
    scores: Tensor = recommender.user(*batch.with_context(*shelved))
    return scores


def own_scores(recommender: Recommender, encoded: Encoded, batch: Batch) -> Tensor:
    """Encode each reader's articles for that reader, so that their gradients stay apart."""
    if _is_looked_up(recommender):
        head = recommender.news.default.head
        return cast(Tensor, recommender.user(*batch.adapted(encoded.article_table, head)))
    personal = None
    if recommender.architecture.personal_news and batch.personal is not None:
        personal = batch.personal[..., None, :]

    def shelve(numbers: Tensor) -> News:
        if personal is not None:
            numbers = numbers.expand(-1, personal.shape[1], -1)
        articles = (numbers.long() - 1).clamp(min=0)
        vectors = recommender.news(encoded, articles, personal=personal)
        article_table = ArticleTable.of(
            vectors.flatten(0, -2), encoded.categories[articles].flatten()
        )
        places = torch.arange(1, numbers.numel() + 1, device=numbers.device).view(numbers.shape)
        return article_table[places * (numbers != ABSENT)]

    scores: Tensor = recommender.user(
        *batch.with_context(shelve(batch.history), shelve(batch.candidates))
    )
    return scores


def _is_looked_up(recommender: Recommender) -> bool:
    return isinstance(recommender.news, NewsModel) and recommender.news.upper is None
