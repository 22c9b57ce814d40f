"""`central`: ordinary training on the pooled logs, with no privacy."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from fednews.server.config.privacy import COHORT_OPTIONS, TOLERANCE_OPTIONS
from fednews.simulations.methods.method import (
    AfterEpoch,
    Method,
    MethodOptions,
    Supports,
    Trust,
)

if TYPE_CHECKING:
    from fednews.server.recommending.news_model import Encoded
    from fednews.server.recommending.recommender import Recommender
    from fednews.shared.progress import Progress
    from fednews.simulations.config import Config
    from fednews.simulations.log import Log


class CentralOptions(MethodOptions):
    """The options of `central`."""

    epochs: int = Field(2, ge=1, description="The passes that central makes over the pooled logs.")
    batch_size: int = Field(
        256, ge=1, description="The number of impressions in one step of central."
    )


class Central(Method):
    """The ceiling that private methods are compared with. Its trending has cohorts but no noise."""

    name = "central"
    summary = (
        "Ordinary training on everyone's clicks, which the server collects. It has no privacy."
    )
    trust = Trust(trusts="The server, and whoever gets the model", server_sees="Every click")
    supports = Supports(clients=False, masks=True, trending=True)
    options = CentralOptions
    reads = ("aggregation", *COHORT_OPTIONS, *TOLERANCE_OPTIONS)
    preset_by_model = {"timely": {"learning_rate": 0.8}}
    length_options = ("epochs",)

    @classmethod
    def unread(cls, config: Config) -> dict[str, str]:
        """Only its trending has cohorts."""
        if config.trending_share:
            return {}
        of_cohorts = (*cls.reads, "dropout_rate", "masks", "attackers")
        return dict.fromkeys(of_cohorts, f"{cls.name} has no cohorts without trending")

    def train_pooled(
        self,
        recommender: Recommender,
        encoded: Encoded,
        log: Log,
        progress: Progress,
        after_epoch: AfterEpoch,
    ) -> int:
        """Descend over shuffled batches of all readers' impressions."""
        from fednews.simulations.training.pooled import train_central

        return train_central(recommender, encoded, log, self.config, progress, after_epoch)
