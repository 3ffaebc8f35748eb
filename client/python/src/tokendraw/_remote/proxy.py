"""Keeps local addresses away from the HTTP proxy that the environment may name to gRPC."""

from __future__ import annotations

import ipaddress
import os
import re

# In gRPC's order of preference.
_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")


def is_local(address: str) -> bool:
    """A proxy would take such an address for one on its own host."""
    targets = re.sub("^(dns|ipv4|ipv6):", "", address).rpartition("/")[2].split(",")
    return address.startswith(("unix:", "unix-abstract:")) or all(map(_is_loopback, targets))


def note_for(address: str) -> str:
    """What to add to the message of a failure to connect; empty without a proxy."""
    variable = next((name for name in _PROXY_VARIABLES if name in os.environ), None)
    if variable is None or not os.environ[variable].startswith("http://") or is_local(address):
        return ""
    # Without the user's name and password.
    proxy = os.environ[variable].removeprefix("http://").rpartition("@")[2].rstrip("/")
    return (
        f"; the connection goes through the proxy {proxy}, which ${variable} names, "
        "unless the host is in $no_proxy"
    )


def _is_loopback(target: str) -> bool:
    # [IPv6] or a name, either perhaps with a port. A bare IPv6 address has several colons.
    host = re.sub(r"^\[(.*)\].*|^([^:]*):[^:]*$", r"\1\2", target).lower()
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return f".{host.rstrip('.')}".endswith(".localhost")
    ip = getattr(ip, "ipv4_mapped", None) or ip
    return ip.is_loopback or ip.is_unspecified
