"""A round of Efficient-FedRec, beside a plain one that works as the paper's code does.

That one pads titles to 30 tokens, and runs the union through all the encoder's layers twice: once
for the clients, and once more for the backward pass. Both train the encoder's upper half.
"""

import argparse
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer

from fednews.server.hardware import Hardware
from fednews.server.recommending.article_table import ArticleTable
from fednews.server.recommending.device_model import click_losses
from fednews.shared.catalogue import Articles
from fednews.simulations.config import Config
from fednews.simulations.data.dataset import Dataset
from fednews.simulations.devices.examples import Examples
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.log import Ragged
from fednews.simulations.methods.efficient_fedrec import EfficientFedRec
from fednews.simulations.training.fitting import untrained
from fednews.simulations.training.server_side import ServerSide
from timing import best_seconds, show


def one_group(log, size):
    """Some readers, and only their articles, so that the rest need not be encoded first."""
    log = log.select(log.reader < size)
    used, places = np.unique(
        np.append(log.history.values, log.candidates.values), return_inverse=True
    )
    columns = log.articles.ids, log.articles.categories, log.articles.titles
    history, shown = np.split(places.astype(np.int32), [len(log.history.values)])
    return replace(
        log,
        articles=Articles(*([column[i] for i in used] for column in columns)),
        history=Ragged(history, log.history.lengths),
        candidates=Ragged(shown, log.candidates.lengths),
    )


def plain_round(log, recommender, config, device):
    encoder = AutoModel.from_pretrained(config.encoder).requires_grad_(False).to(device)
    upper = encoder.encoder.layer[-config.encoder_layers :].requires_grad_()
    padding = {
        "padding": "max_length",
        "max_length": 30,
        "truncation": True,
        "return_tensors": "pt",
    }
    tokens = AutoTokenizer.from_pretrained(config.encoder)(log.articles.titles, **padding).to(
        device
    )
    head, user = recommender.news.own, recommender.user
    optimiser = torch.optim.Adam(
        [*upper.parameters(), *head.parameters(), *user.parameters()], 5e-5
    )
    examples = Examples.cut(log, log.articles.ids, config.shape, device)

    def encode(articles):
        ids, mask = tokens["input_ids"][articles], tokens["attention_mask"][articles]
        return head.narrow(head.pooling(encoder(ids, mask).last_hidden_state, mask.bool()))

    def run():
        batch = examples.pooled(examples.by_reader.values[1:])
        union = torch.cat([batch.history.flatten(), batch.candidates.flatten()]).unique()
        parts = (union[union > 0].long() - 1).split(128)
        vectors = torch.zeros(len(log.articles), 401, device=device)
        with torch.no_grad():
            for part in parts:
                vectors[part, 1:] = encode(part)
        article_table = ArticleTable.of(
            vectors.requires_grad_(), torch.zeros(len(vectors), device=device)
        )
        optimiser.zero_grad()
        scores = user(article_table[batch.history], article_table[batch.candidates])
        click_losses(scores, batch, "softmax").mean().backward()
        for part in parts:
            encode(part).backward(vectors.grad[part, 1:])
        optimiser.step()

    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--encoder", default=Config().encoder)
    args = parser.parse_args()
    layers = AutoConfig.from_pretrained(args.encoder).num_hidden_layers // 2
    config = Config(
        method="efficient-fedrec", encoder=args.encoder, encoder_layers=layers, precision="fp32"
    )
    hardware = Hardware.choose(precision="fp32")
    log = one_group(Dataset(args.data).train.log, config.group_size)
    recommender, encoded = untrained(log.articles, config, hardware)
    server = ServerSide(recommender, encoded, config, InProcess.of(log, config))
    method = EfficientFedRec(config)
    method.start(server)
    numbers = itertools.count()
    runs = {
        "fednews": lambda: method.server_step(server, next(numbers)),
        "plain": plain_round(log, recommender.copy(), config, hardware.device),
    }
    seconds = best_seconds(runs, repeats=2)
    show(
        seconds
        | {
            "union": method.privacy(server).details["mean_union"],
            "ratio": seconds["plain"] / seconds["fednews"],
        },
        False,
    )


if __name__ == "__main__":
    main()
