"""The default model's user side. Its news side is news_model.py."""

import torch
from torch import Tensor, nn

from fednews.server.models.architecture import Architecture
from fednews.server.recommending.article_table import News


class AttentiveUser(nn.Module):
    """Each candidate attends to the history, and the evidence found there corrects the floor.

    All weights start at zero, where a score is FLOOR_GAIN × candidate · mean of history. There are
    few of them, because each costs noise. The constants give their gradients similar sizes, so that
    one clip and one step suit all.
    """

    FLOOR_GAIN = 4.0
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
        # [readers, impressions, history, candidates], in floats because bools are slower.
        same = (
            history.categories[..., None].float() - candidates.categories[..., None, :].float()
        ).eq_(0)
        clicks, similarity, floor, habit, within = history.kept(
            lambda: _compare(history, candidates, same)
        )
        controls = self.controls((clicks.log() - 2.7) / 2)
        sharpness, pull = self.SHARPNESS * (1 + controls[..., :1]), 4 * controls[..., 1:2]
        near, alike = _attend(history.present, similarity, same, sharpness, pull)
        evidence = [10 * floor, 10 * (near - floor), 2.5 * alike, habit, within]
        correction = (controls[..., 2:, None] * torch.stack(evidence, -2)).sum(-2)
        category = candidates.categories.clamp(0, self.CATEGORIES - 1).long()
        loyalty = self.loyalty(torch.ones_like(clicks)).expand(*category.shape[:-1], -1)
        correction = correction + habit * loyalty.gather(-1, category)

        axes = self.taste.in_features
        liked = self.taste(self.TASTE_GAIN * history.content(axes).sum(-2) / clicks)
        taste = (candidates.content(axes) * liked[..., None, :]).sum(-1)
        scores: Tensor = self.FLOOR_GAIN * floor + correction + taste + candidates.appeal
        return scores


def _compare(history: News, candidates: News, same: Tensor) -> tuple[Tensor, ...]:
    clicks = history.present.sum(-1, keepdim=True).clamp(min=1).float()
    similarity, in_category = history.similarity(candidates), same.sum(-2)
    habit = 3 * (in_category / clicks).sqrt()
    within = 10 * (similarity * same).sum(-2) / (in_category + 1)
    return clicks, similarity, similarity.sum(-2) / clicks, habit, within


def _attend(
    present: Tensor, similarity: Tensor, same: Tensor, sharpness: Tensor, pull: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the means of both under softmax(sharpness × similarity + pull × same)."""
    logits = torch.where(present, 0.0, -1e4)[..., None]
    logits = logits.addcmul(similarity, sharpness.detach()[..., None])
    attention = logits.addcmul_(same, pull.detach()[..., None]).softmax(-2)
    weighted = attention * similarity
    near, alike = weighted.sum(-2), (attention * same).sum(-2)
    if not sharpness.requires_grad:
        return near, alike
    # Their derivatives are covariances, which cost half as much as a backward pass. What is added
    # below is zero, and only carries those.
    with torch.no_grad():
        spread = (weighted * similarity).sum(-2) - near * near
        joint = (weighted * same).sum(-2) - near * alike
        mixture = alike * (1 - alike)
    sharpness, pull = sharpness - sharpness.detach(), pull - pull.detach()
    return near + sharpness * spread + pull * joint, alike + sharpness * joint + pull * mixture


MODEL = Architecture(None, AttentiveUser, batched=True)
