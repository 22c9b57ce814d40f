"""What the owner of a real node decides."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fednews.client.ledger.on_node import StoredLedger
from fednews.client.policy import Policy
from fednews.shared.errors import InputError


class NodeConfig(BaseModel):
    """The SuperNode's `--node-config`."""

    model_config = ConfigDict(extra="forbid", alias_generator=lambda name: name.replace("_", "-"))

    data: Path
    state: Path
    partition_id: int = Field(ge=0)
    num_partitions: int = Field(ge=1)
    epsilon: float = Field(Policy.epsilon, allow_inf_nan=False)
    delta: float = Policy.delta
    min_cohort: int = Policy.min_cohort
    tolerated_colluders: float = Field(Policy.tolerated_colluders, ge=0, lt=1)

    @classmethod
    def of(cls, values: object) -> "NodeConfig":
        """Check Flower's values, and name the first that is wrong in an InputError."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"a real node's {problem['loc'][0]}: {problem['msg']}") from error

    @property
    def policy(self) -> Policy:
        """The owner's terms, which hold for every reader on the node."""
        return Policy(
            epsilon=self.epsilon,
            delta=self.delta,
            min_cohort=self.min_cohort,
            tolerated_colluders=self.tolerated_colluders,
        )

    def ledger(self, reader_ids: list[str]) -> StoredLedger:
        """Open the node's record of what these readers have spent, or start one."""
        self.state.mkdir(0o700, parents=True, exist_ok=True)
        return StoredLedger(self.state / "ledger.db", self.policy.budget, reader_ids)
