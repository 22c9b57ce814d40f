"""The default model's user side, without ages. Its news side is news_model.py."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fednews.server.models.architecture import Architecture
from fednews.server.models.layers import ABSENT_LOGIT
from fednews.server.models.residual import FLOOR_GAIN
from fednews.server.recommending.article_table import News


class _Comparison(NamedTuple):
    """What follows from the history and the candidates alone, with no trained weight."""

    clicks: Tensor  # their number, at least 1: [readers, impressions, 1]
    similarity: Tensor  # [readers, impressions, history, candidates]
    # The rest are [readers, impressions, candidates].
    floor: Tensor  # the mean similarity to all clicks
    habit: Tensor  # from the share of clicks that are in the candidate's category
    within: Tensor  # from the mean similarity to those clicks


class AttentiveUser(nn.Module):
    """Each candidate attends to the history, and the evidence found there corrects the floor.

    All weights start at zero, where a score is FLOOR_GAIN × candidate · mean of history. There are
    few of them, because each costs noise. The constants give their gradients similar sizes, so that
    one clip and one step suit all.
    """

    SHARPNESS = 10.0
    TASTE_AXES = 8
    TASTE_GAIN = 15.0
    CATEGORIES = 16

    def __init__(self, dim: int) -> None:
        super().__init__()
        # From the history's length: how attention is aimed, and how far each evidence is trusted.
        self.controls = nn.Linear(1, 7)
        # Readers keep to some categories more than to others. The largest each get a weight.
        self.loyalty = nn.Linear(1, self.CATEGORIES, bias=False)
        # Liking one kind of story may predict liking a quite different one.
        axes = min(dim, self.TASTE_AXES)
        self.taste = nn.Linear(axes, axes, bias=False)
        for weight in self.parameters():
            nn.init.zeros_(weight)

    def forward(self, history: News, candidates: News) -> Tensor:
        """Return the scores: [readers, impressions, candidates]."""
        same = _same_category(history, candidates)
        fixed = history.kept(lambda: _compare(history, candidates, same))
        correction = self._weighed_evidence(history, same, fixed)
        correction = correction + fixed.habit * self._loyalty_to(candidates, fixed.clicks)
        taste = self._taste_for(candidates, history, fixed.clicks)
        scores: Tensor = FLOOR_GAIN * fixed.floor + correction + taste + candidates.appeal
        return scores

    def _weighed_evidence(self, history: News, same: Tensor, fixed: _Comparison) -> Tensor:
        """Return five kinds of evidence for each candidate, added up with learnt weights."""
        controls = self.controls((fixed.clicks.log() - 2.7) / 2)  # centred on about 15 clicks
        sharpness = self.SHARPNESS * (1 + controls[..., :1])
        pull = 4 * controls[..., 1:2]  # of attention, towards clicks in the candidate's category
        near, alike = _attend(
            history.present, fixed.similarity, same, sharpness=sharpness, pull=pull
        )
        floor = fixed.floor
        evidence = [10 * floor, 10 * (near - floor), 2.5 * alike, fixed.habit, fixed.within]
        trust: Tensor = controls[..., 2:, None]
        return (trust * torch.stack(evidence, -2)).sum(-2)

    def _loyalty_to(self, candidates: News, clicks: Tensor) -> Tensor:
        """Return the learnt weight of each candidate's category."""
        category = candidates.categories.clamp(0, self.CATEGORIES - 1).long()
        loyalty: Tensor = self.loyalty(torch.ones_like(clicks))
        return loyalty.expand(*category.shape[:-1], -1).gather(-1, category)

    def _taste_for(self, candidates: News, history: News, clicks: Tensor) -> Tensor:
        """Return a learnt bilinear form of each candidate and the mean click, on the first axes."""
        axes = self.taste.in_features
        liked: Tensor = self.taste(self.TASTE_GAIN * history.content(axes).sum(-2) / clicks)
        return (candidates.content(axes) * liked[..., None, :]).sum(-1)


def _same_category(history: News, candidates: News) -> Tensor:
    """Return 1 where a click and a candidate share a category, and else 0.

    It is [readers, impressions, history, candidates], in floats because bools are slower.
    """
    clicked = history.categories[..., None].float()
    shown = candidates.categories[..., None, :].float()
    return (clicked - shown).eq_(0)


def _compare(history: News, candidates: News, same: Tensor) -> _Comparison:
    clicks = history.present.sum(-1, keepdim=True).clamp(min=1).float()
    similarity = history.similarity(candidates)
    in_category = same.sum(-2)
    habit = 3 * (in_category / clicks).sqrt()
    within = 10 * (similarity * same).sum(-2) / (in_category + 1)
    floor = similarity.sum(-2) / clicks
    return _Comparison(
        clicks=clicks, similarity=similarity, floor=floor, habit=habit, within=within
    )


def _attend(
    present: Tensor, similarity: Tensor, same: Tensor, sharpness: Tensor, pull: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the means of `similarity` and of `same` over the history, under attention.

    The attention is softmax(sharpness × similarity + pull × same).
    """
    logits = torch.where(present, 0.0, ABSENT_LOGIT)[..., None]
    logits = logits.addcmul(similarity, sharpness.detach()[..., None])
    attention = logits.addcmul_(same, pull.detach()[..., None]).softmax(-2)
    weighted = attention * similarity
    near = weighted.sum(-2)
    alike = (attention * same).sum(-2)
    if not sharpness.requires_grad:
        return near, alike
    # Their derivatives are covariances, which cost half as much as a backward pass. What is added
    # below is zero, and only carries those.
    with torch.no_grad():
        similarity_variance = (weighted * similarity).sum(-2) - near * near
        covariance = (weighted * same).sum(-2) - near * alike
        same_variance = alike * (1 - alike)
    sharpness_change = sharpness - sharpness.detach()
    pull_change = pull - pull.detach()
    near = near + sharpness_change * similarity_variance + pull_change * covariance
    alike = alike + sharpness_change * covariance + pull_change * same_variance
    return near, alike


MODEL = Architecture(news=None, user=AttentiveUser, batched=True)
