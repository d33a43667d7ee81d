"""Compares the names of hosts with this one and with `no_proxy`, without looking any of them up."""

import os
import re
from collections.abc import Mapping


def own() -> str:
    """Return this host's name."""
    return os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "")


def is_own(name: str) -> bool:
    """Return whether the name is plainly this host's. One of the two names may lack its domain."""
    name, ours = name.lower(), own().lower()
    is_loopback = re.fullmatch(r"localhost|127(\.[0-9]+){3}|::1", name)
    return bool(is_loopback) or name == ours or name == ours.partition(".")[0] or name.partition(".")[0] == ours


def in_address(address: str) -> str:
    """Return the host of an address such as grpc://host:port or [::1]:port."""
    return address.removeprefix("grpc://").rpartition(":")[0].strip("[]")


def proxy_advice(hosts: list[str], environ: Mapping[str, str]) -> str | None:
    """Name a proxy variable that may keep TensorFlow from these hosts, with the fix. An empty list means unknown hosts.

    The versions of gRPC disagree on ranges, spaces and empty entries, so only the end of a name counts as exempt.
    """
    variable = next((name for name in ("grpc_proxy", "https_proxy", "http_proxy") if name in environ), "")
    listing = "no_grpc_proxy" if "no_grpc_proxy" in environ else "no_proxy"
    exempt = tuple(filter(None, environ.get(listing, "").lower().split(",")))
    others = [host for host in dict.fromkeys(hosts) if not host.lower().endswith(exempt)]
    if not environ.get(variable, "").startswith("http://") or (exempt and not others):
        return None
    named = ", ".join(others[:4]) + (f" and {len(others) - 4} more" if len(others) > 4 else "")
    fix = f"add {named or 'their hosts'} to {listing}, or unset {variable}"
    return f"gRPC may connect through the proxy in {variable}, and hang if that refuses; {fix}"
