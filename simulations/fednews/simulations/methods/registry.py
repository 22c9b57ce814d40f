"""The built-in methods, and finding a method by its name."""

from fednews.shared.configuration.plugins import is_address, load
from fednews.shared.errors import InputError
from fednews.simulations.methods.central import Central, CentralOptions
from fednews.simulations.methods.central_dp import CentralDP, CentralDPOptions
from fednews.simulations.methods.dp_ftrl import DPFTRL
from fednews.simulations.methods.efficient_fedrec import EfficientFedRec, EfficientFedRecOptions
from fednews.simulations.methods.fedavg import FedAdam, FedAvg, FedAvgOptions, FedProx
from fednews.simulations.methods.fedrec import FedRec, FedRecOptions
from fednews.simulations.methods.local import Local
from fednews.simulations.methods.method import Method
from fednews.simulations.methods.private import Private

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (
        Private,
        Local,
        Central,
        CentralDP,
        DPFTRL,
        FedAvg,
        FedProx,
        FedAdam,
        FedRec,
        EfficientFedRec,
    )
}


class BuiltInOptions(
    EfficientFedRecOptions, FedRecOptions, FedAvgOptions, CentralDPOptions, CentralOptions
):
    """The options that the built-in methods declare. Every Config has them."""


def find_method(name: str) -> type[Method]:
    """Return the method with a built-in name, or the one at `file.py:NAME` or `module:NAME`."""
    if not is_address(name):
        if name not in METHODS:
            raise InputError(
                f"method is {name!r}: it must be one of {', '.join(METHODS)}, or file.py:NAME"
            )
        return METHODS[name]
    found = load(name, "method")
    if isinstance(found, Method):
        raise InputError("a method is given as its class, and not as an instance of it")
    if not (isinstance(found, type) and issubclass(found, Method)):
        source, _, own_name = name.rpartition(":")
        raise InputError(f"{source} has no subclass of Method named {own_name}")
    if METHODS.get(found.name, found) is not found:
        raise InputError(f"the method {name} must not take the name of the built-in {found.name}")
    return found
