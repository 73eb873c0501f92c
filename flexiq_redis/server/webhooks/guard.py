"""Where a server may send requests. Whoever registers a webhook must not gain the server's own reach."""

import socket
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import Any

_NAT64 = IPv6Network("64:ff9b::/96")
# Not public, though some releases of Python say that they are. The last is Azure's host agent.
_INTERNAL = (IPv6Network("fec0::/10"), IPv4Network("192.0.0.0/24"), IPv4Network("168.63.129.16/32"))


class Forbidden(OSError):
    """An OSError, so that the HTTP client goes on to the host's next address."""


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        carried = IPv4Address(address.packed[-4:]) if address in _NAT64 else address.sixtofour
        if carried:
            return _is_public(carried)
    special = address.is_multicast or address.is_reserved or any(address in network for network in _INTERNAL)
    return address.is_global and not special


@dataclass(frozen=True, slots=True)
class Guard:
    allow_http: bool = False
    networks: tuple[IPv4Network | IPv6Network, ...] = ()
    """Allowed besides public addresses."""

    def permits(self, host: str) -> bool:
        try:
            address = ip_address(host)
        except ValueError:  # such as 127.1, which the system would read as an address
            return False
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        return _is_public(address) or any(address in network for network in self.networks)

    def check_scheme(self, scheme: str) -> None:
        if scheme != "https" and not self.allow_http:
            raise Forbidden("plain HTTP needs 'serve --webhook-allow-http'")

    def open_socket(self, target: tuple[Any, ...]) -> socket.socket:
        """Called with the very address that is then connected to, so a name cannot change in between."""
        family, kind, protocol, _, (host, *_) = target
        if not self.permits(host):
            raise Forbidden(f"{host} is not a public address, and needs 'serve --webhook-allow-network'")
        return socket.socket(family, kind, protocol)
