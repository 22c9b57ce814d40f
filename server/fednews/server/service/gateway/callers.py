"""Whose limits a call counts against, from the address that it came from."""

from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from fednews.shared.configuration.arguments import listed
from fednews.shared.errors import InputError

FORWARDED_FOR = "x-forwarded-for"
Networks = Sequence[IPv4Network | IPv6Network]


def read_proxies(given: object) -> Networks:
    """Return the networks in the setting `proxies`."""
    networks = []
    for text in listed("proxies", given):
        try:
            networks.append(ip_network(text, strict=False))
        except ValueError:
            reason = f"proxies must be IP addresses or networks, like 10.0.0.0/8, and not {text!r}"
            raise InputError(reason) from None
    return networks


def caller(peer: str, forwarded_for: Iterable[str], proxies: Networks) -> str:
    """Return the caller's IPv4 address, or its /64, since one home has a whole /64 of IPv6.

    Each proxy adds the address that called it to X-Forwarded-For, and a device can write anything
    before that. So the list is read from its end, and only for as long as a known proxy wrote it.
    """
    address = _parsed(peer)
    if not address:
        return peer
    hops = ",".join(forwarded_for).split(",")
    while hops and any(address in network for network in proxies):
        earlier = _parsed(hops.pop())
        if not earlier:
            break
        address = earlier
    if address.version == 4:
        return str(address)
    return str(IPv6Network((int(address), 64), strict=False))


def _parsed(text: str) -> IPv4Address | IPv6Address | None:
    """Return the IP address in a text that may have a port too, like [::1]:80."""
    host = text.strip()
    if host.startswith("["):
        host, _, _ = host[1:].partition("]")
    elif host.count(":") == 1:
        host, _, _ = host.partition(":")
    try:
        address = ip_address(host)
    except ValueError:
        return None
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped
    return address
