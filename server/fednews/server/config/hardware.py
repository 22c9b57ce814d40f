"""The options of the machines that a run uses."""

from typing import Literal

from pydantic import Field

from fednews.server.config.bounds import Positive
from fednews.shared.configuration.options import Options


class HardwareOptions(Options):
    """Where to compute, and how long to wait for other machines."""

    owner = "Hardware"

    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="Where to compute. auto takes a GPU if there is one."
    )
    stage_timeout: Positive = Field(
        600.0,
        description="The seconds that a real node gets for each stage of secure aggregation, "
        "before it counts as a dropout.",
    )
    join_timeout: Positive = Field(
        3600.0, description="The seconds to wait for enough of Flower's nodes to connect."
    )
