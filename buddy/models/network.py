"""What a URL tells about where a model runs."""

from ipaddress import ip_address
from urllib.parse import urlsplit


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_self_hosted(url: str) -> bool:
    """Whether a URL is on the user's own machine or network. Hosted providers use HTTPS."""
    return url.lower().startswith("http://") or is_loopback(url)
