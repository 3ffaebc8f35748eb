"""Whether gRPC would reach an address through the HTTP proxy that the environment names."""

from __future__ import annotations

import ipaddress
import os

# Each in gRPC's order of preference.
_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")
_EXEMPTION_VARIABLES = ("no_grpc_proxy", "no_proxy")


def is_local(address: str) -> bool:
    """A proxy would take such an address for one on its own host."""
    return address.startswith(("unix:", "unix-abstract:")) or all(
        map(_is_loopback, _hosts(address))
    )


def note_for(address: str) -> str:
    """What to add to the message of a failure to connect; empty without a proxy."""
    variable = _first_set(_PROXY_VARIABLES)
    if variable is None or not os.environ[variable].startswith("http://") or is_local(address):
        return ""
    exempting = _first_set(_EXEMPTION_VARIABLES) or "no_proxy"
    exemptions = os.environ.get(exempting, "").split(",")
    if any(_covers(entry.strip().lower(), _hosts(address)[0]) for entry in exemptions):
        return ""
    # Without the user's name and password.
    proxy = os.environ[variable].removeprefix("http://").rpartition("@")[2].rstrip("/")
    return (
        f"; the connection goes through the proxy {proxy}, which ${variable} names, "
        f"unless the host is in ${exempting}"
    )


def _first_set(variables: tuple[str, ...]) -> str | None:
    return next((name for name in variables if name in os.environ), None)


def _hosts(address: str) -> list[str]:
    scheme, _, rest = address.partition(":")
    targets = rest if scheme in ("dns", "ipv4", "ipv6") else address
    return [_host(target).lower() for target in targets.rpartition("/")[2].split(",")]


def _host(target: str) -> str:
    if target.startswith("["):
        return target[1:].partition("]")[0]
    return target.partition(":")[0] if target.count(":") == 1 else target


def _is_loopback(host: str) -> bool:
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return f".{host.rstrip('.')}".endswith(".localhost")
    ip = getattr(ip, "ipv4_mapped", None) or ip
    return ip.is_loopback or ip.is_unspecified


def _covers(exemption: str, host: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(exemption, strict=False)
    except ValueError:
        return bool(exemption) and f".{host}".endswith(f".{exemption.lstrip('.')}")
