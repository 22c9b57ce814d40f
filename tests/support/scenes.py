"""Small set-ups that several tests share."""

import json
import re
import shutil
from dataclasses import dataclass, replace

import numpy as np
import torch
from safetensors.torch import load_file

from fednews.server.hardware import Hardware
from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import Recommender
from fednews.server.training.learner import Learner
from fednews.simulations.config import Config
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.devices.virtual_clients import VirtualClients
from fednews.simulations.log import Log
from fednews.simulations.training.fitting import untrained
from fednews.simulations.training.server_side import ServerSide

CPU = Hardware.choose("cpu", "fp32")


def exact(encoder, **options):
    return Config(**{"encoder": encoder, "device": "cpu", "precision": "fp32"} | options)


def started(log, config):
    """Return a method and its server, ready for the first round."""
    server = ServerSide(*untrained(log.articles, config, CPU), config, InProcess.of(log, config))
    method = config.method_class(config)
    method.start(server)
    return method, server


def make_plan(readers=1000, length=200, **options):
    return Config(**{"trending_share": 0, "rounds": 8} | options).plan(readers, length)


@dataclass
class Scene:
    """A server part-way through training, so that no gradient is zero by symmetry."""

    log: Log
    config: Config
    recommender: Recommender
    encoded: Encoded
    learner: Learner

    @classmethod
    def of(cls, log, config):
        recommender, encoded = untrained(log.articles, config, CPU)
        learner = Learner(recommender, encoded, config)
        torch.manual_seed(0)
        with torch.no_grad():
            for weight in recommender.parameters():
                weight += 0.02 * torch.randn_like(weight)
        return cls(log, config, recommender, encoded, learner)

    @property
    def everyone(self):
        return np.arange(self.log.readers)

    def clients(self, log=None, hardware=CPU):
        return VirtualClients.on_held_vectors(log or self.log, self.learner.publication, hardware)


def emptied(log, reader):
    """The neighbouring log, in which one reader is on the roster but has no data."""
    log = replace(log, publication_times=log.published)  # they are public, and held fixed
    return log.select(log.reader != reader).with_roster(log.reader_ids)


def few_articles(log, count):
    """The same log on a small catalogue."""
    step = len(log.articles) // count
    articles = log.articles.take(range(0, step * count, step))
    history, shown = (replace(r, values=r.values % count) for r in (log.history, log.candidates))
    return replace(log, articles=articles, history=history, candidates=shown)


def fold_catalogue(split, count):
    """Keep a generated split's first articles, and point its log at those. Topics repeat by 24."""
    articles = (split / "news.tsv").read_text().splitlines(keepends=True)
    (split / "news.tsv").write_text("".join(articles[:count]))
    text = (split / "behaviors.tsv").read_text()
    folded = re.sub(r"N(\d+)", lambda id_: f"N{(int(id_[1]) - 1) % count + 1}", text)
    (split / "behaviors.tsv").write_text(folded)


def without_clicks(data, folder):
    """Copy a data folder with its training clicks taken out, so that sums are nearly all noise.

    The first line keeps its own, since a run with nothing at all to learn from is refused.
    """
    shutil.copytree(data, folder)
    behaviors = folder / "train" / "behaviors.tsv"
    first, newline, others = behaviors.read_text().partition("\n")
    behaviors.write_text(first + newline + others.replace("-1", "-0"))
    return folder


def trained_weights(run):
    weights = load_file(run / "weights.safetensors")
    trained = [w for name, w in sorted(weights.items()) if name.startswith(("user", "news.head"))]
    return torch.cat([weight.flatten() for weight in trained]).numpy()


def report_of(run):
    return json.loads((run / "run.json").read_text())


def impressions_in(log):
    """A log in plain values, in an order that does not depend on its file's."""
    ids = np.array(log.articles.ids)
    histories = np.split(ids[log.history.values], log.history.starts[1:])
    shown, labels = (
        np.split(v, log.candidates.starts[1:]) for v in (ids[log.candidates.values], log.labels)
    )
    rows = zip(log.reader, log.seconds.tolist(), histories, shown, labels, strict=True)
    return sorted(
        (log.reader_ids[reader], time, past.tolist(), candidates.tolist(), clicked.tolist())
        for reader, time, past, candidates, clicked in rows
    )
