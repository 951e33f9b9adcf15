"""What a URL tells about where a model runs."""

from ipaddress import ip_address
from urllib.parse import urlsplit


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_nearby(url: str) -> bool:
    """Hosted providers use HTTPS, so plain HTTP means the user's own machine or network."""
    return url.lower().startswith("http://") or is_loopback(url)
