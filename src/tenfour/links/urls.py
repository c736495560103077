"""Tells whether an address is on this machine, and removes credentials from URLs for display."""

import re
from ipaddress import ip_address
from urllib.parse import urlsplit


def is_loopback_host(host: str) -> bool:
    """Say whether a host is this machine. No name is looked up, since any name could point here."""
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def is_loopback(url: str) -> bool:
    try:
        return is_loopback_host(urlsplit(url).hostname or "")
    except ValueError:
        return False


def without_secret(url: str) -> str:
    return re.sub(r"(?<=://)[^/,]*@", "", url)
