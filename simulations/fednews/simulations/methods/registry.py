"""The one place that picks a method's parts, and says which models it cannot train."""

from fednews.server.models.architecture import architecture
from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import Recommender
from fednews.shared.errors import InputError
from fednews.shared.privacy.accounting import require_small_delta
from fednews.simulations.config import Config
from fednews.simulations.log import Log
from fednews.simulations.methods.central_dp import CentralDP
from fednews.simulations.methods.efficient_fedrec import EfficientFedRec
from fednews.simulations.methods.fedrec import FedRec
from fednews.simulations.methods.method import Method
from fednews.simulations.methods.private import Private
from fednews.simulations.methods.task_clients import (
    CentralDPClients,
    EfficientFedRecClients,
    FedRecClients,
    TaskClients,
)

# `central` has no clients, and so is in neither.
SERVERS: dict[str, type[Method]] = {
    "private": Private,
    "local": Private,
    "central-dp": CentralDP,
    "fedrec": FedRec,
    "efficient-fedrec": EfficientFedRec,
}
CLIENTS: dict[str, type[TaskClients]] = {
    "central-dp": CentralDPClients,
    "fedrec": FedRecClients,
    "efficient-fedrec": EfficientFedRecClients,
}


def task_clients(
    log: Log, recommender: Recommender, config: Config, encoded: Encoded | None = None
) -> TaskClients:
    if not config.train_news:
        recommender.news.requires_grad_(False)
    return CLIENTS[config.method](log, recommender, config, encoded)


def check_pairing(config: Config) -> None:
    """Refuse settings that a run could not honour, before anything is read or downloaded."""
    config.refuse_unread()
    require_small_delta(config.delta)
    if config.dropout_rate == 1:
        raise InputError("with dropout_rate at 1 no device would take part; lower it")
    method, model, parts = config.method, config.model, architecture(config.model)
    if parts.personal_news and SERVERS.get(method) in (Private, EfficientFedRec):
        raise InputError(
            f"{model} cannot train under {method}: its news vectors depend on the reader, and "
            f"{method} gives every client the same ones. Use central, central-dp or fedrec"
        )
    if config.masks and method in ("central-dp", "fedrec"):
        raise InputError(f"{method} has no secure aggregation, so masks cannot be set")
    reads_words = parts.news is not None and "encoder" not in parts.reads
    if config.encoder_layers and reads_words:
        raise InputError(f"{model} reads word vectors, and so has no encoder_layers to train")
    if parts.news and not config.is_default("directions"):
        raise InputError(f"{model} trains all the values of a news vector, so has no directions")
    if config.word_vectors and not reads_words:
        raise InputError(f"{model} reads the pretrained encoder, and so takes no word_vectors")
