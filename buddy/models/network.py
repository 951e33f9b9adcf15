"""How Buddy reaches the network: the one HTTP client, for models, WebFetch, MCP and downloads."""

import os
import re
from functools import lru_cache
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

if TYPE_CHECKING:
    import ssl

    import httpx2

LOOPBACK_PATTERNS = ("all://localhost", "all://127.0.0.0/8", "all://[::1]")
KEEP_CONNECTION_SECONDS = 60


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_self_hosted(url: str) -> bool:
    """Whether a URL is on the user's own machine or network. Hosted providers use HTTPS."""
    return url.lower().startswith("http://") or is_loopback(url)


def http_client(*, needs_tls: bool = True, **options: Any) -> "httpx2.AsyncClient":
    """A client that obeys the proxy and certificate variables, and goes straight to loopback.

    Without `needs_tls` it trusts no certificate, which spares loading the system's.
    """
    import ssl

    import httpx2
    from httpx2._utils import get_environment_proxies

    places = map(os.environ.get, ("SSL_CERT_FILE", "SSL_CERT_DIR"))
    connection: dict[str, Any] = {
        "verify": _certificates(*places) if needs_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        "limits": httpx2.Limits(keepalive_expiry=KEEP_CONNECTION_SECONDS),
    }
    mounts = {
        pattern: _proxy_transport(proxy, connection) if proxy else None
        for pattern, proxy in get_environment_proxies().items()
    }
    mounts |= dict.fromkeys(LOOPBACK_PATTERNS)  # a proxy's loopback is not ours
    return httpx2.AsyncClient(mounts=mounts, trust_env=False, **connection, **options)


@lru_cache(maxsize=1)
def _certificates(*places: str | None) -> "ssl.SSLContext":
    """Loaded once, as that is slow and a login makes many clients. `places` keys the cache."""
    import httpx2

    return httpx2.create_ssl_context()


def _proxy_transport(url: str, connection: dict[str, Any]) -> "httpx2.AsyncBaseTransport":
    """A transport for one proxy. If that is unusable, only the requests that need it fail."""
    import httpx2

    url = re.sub("(?i)^socks:", "socks5:", url)  # as desktops write it
    shown = re.sub("//.*@", "//", url)

    class ProxyTransport(httpx2.AsyncBaseTransport):
        opened: httpx2.AsyncHTTPTransport | None = None

        async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
            try:
                self.opened = self.opened or httpx2.AsyncHTTPTransport(proxy=url, **connection)
            except (ValueError, httpx2.InvalidURL):
                problem = f"the proxy {shown} is not an http://, https:// or socks5:// URL"
                raise httpx2.ProxyError(problem) from None
            try:
                return await self.opened.handle_async_request(request)
            except (httpx2.ProxyError, httpx2.ConnectError) as error:
                problem = f"{str(error).rstrip('.')} (through the proxy {shown})"
                raise httpx2.ProxyError(problem) from error

        async def aclose(self) -> None:
            if self.opened:
                await self.opened.aclose()

    return ProxyTransport()
