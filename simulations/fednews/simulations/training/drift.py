"""How far training has moved a pretrained encoder's layers."""

import torch
from torch.nn.functional import cosine_similarity
from torch.nn.utils import parameters_to_vector

from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import Recommender
from fednews.simulations.results import EncoderDrift

TITLES = 256  # of the catalogue, evenly spaced, whose vectors are compared


@torch.no_grad()
def encoder_drift(recommender: Recommender, encoded: Encoded) -> EncoderDrift | None:
    """Compare the trained layers with the pretrained ones, if any layer was trained."""
    trained = recommender.news.upper
    if trained is None:
        return None
    pretrained = recommender.news.pretrained_layers()
    by_layer = []
    for before, after in zip(pretrained.layers, trained.layers, strict=True):
        start = parameters_to_vector(before.parameters())
        moved = parameters_to_vector(after.parameters()) - start
        by_layer.append(float(moved.norm() / start.norm()))
    count = len(encoded.ids)
    titles = torch.arange(0, count, max(1, count // TITLES), device=encoded.categories.device)
    cosines = cosine_similarity(pretrained(encoded.states, titles), trained(encoded.states, titles))
    return {"by_layer": by_layer, "title_cosine": float(cosines.mean())}
