"""Devices' unfinished rounds, kept between messages in the memory of their SuperNode."""

from flwr.app import ConfigRecord, RecordDict

from fednews.shared.aggregation.device import DeviceRound


def suspend_rounds(state: RecordDict, rounds: dict[int, DeviceRound]) -> None:
    """Keep each device's unfinished round in the node's state."""
    state["rounds"] = ConfigRecord({str(device): each.suspend() for device, each in rounds.items()})


def resume_rounds(state: RecordDict) -> dict[int, DeviceRound]:
    """Return the rounds that `suspend_rounds` kept."""
    kept = state.config_records.get("rounds", ConfigRecord())
    return {int(d): DeviceRound.resume(data) for d, data in kept.items() if isinstance(data, bytes)}
