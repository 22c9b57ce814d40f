"""A noise mechanism whose uploads are hidden by pairwise masks."""

from dataclasses import asdict, dataclass
from typing import Self

from fednews.shared.aggregation.graph import MaskingGraph, exposure_chance, sparsest_graph
from fednews.shared.errors import InputError
from fednews.shared.privacy.mechanism import Mechanism


@dataclass(frozen=True)
class MaskedMechanism(Mechanism):
    """The noise that devices add, with the graph over which they mask it."""

    neighbours: int
    threshold: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self.graph  # noqa: B018 (building the graph checks it)

    @classmethod
    def around(cls, noise: Mechanism, allowed_chance: float) -> Self:
        """Return `noise` with the sparsest masks that fail with at most this chance."""
        graph = sparsest_graph(noise.cohort, noise.min_survivors, noise.colluders, allowed_chance)
        if graph is None:
            raise InputError(
                f"a cohort of {noise.cohort:,} cannot be masked safely: "
                "lower tolerated_dropouts or tolerated_colluders"
            )
        return cls(**asdict(noise), neighbours=graph.neighbours, threshold=graph.threshold)

    @property
    def graph(self) -> MaskingGraph:
        """Who masks with whom."""
        return MaskingGraph(self.cohort, self.neighbours, self.threshold)

    @property
    def exposure_chance(self) -> float:
        """The chance that colluders and dropouts fall so that the masks hide too little."""
        return exposure_chance(self.graph, self.min_survivors, self.colluders)
