"""The HTTP proxy through which sandboxed commands reach the hosts that they may.

A connection carries one tunnel or one request, so each host is judged, also after a redirect.
"""

import asyncio
import base64
import contextlib
import fnmatch
import ipaddress
import re
import socket
import urllib.request
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from http import HTTPStatus
from typing import Any
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

import h11

from buddy.host.sandbox.approver import authority
from buddy.host.sandbox.relay import CHUNK, CONNECT_SECONDS, connect, pump, relay
from buddy.host.threads import in_thread

HOST = r"[a-z\d_][a-z\d_.-]{0,252}|[a-f\d]*:[a-f\d:.]+"
HOP_HEADERS = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")
MAX_MESSAGE_BYTES = 1 << 20
UPSTREAM_PORTS = {"http": 80, "socks5": 1080, "socks5h": 1080, "socks": 1080}  # by default

# Takes a host, a port and the host's addresses if they are known. Returns why not, or None.
Refusal = Callable[[str, int, Sequence[str]], Awaitable[str | None]]
# Takes what a command posts to Buddy itself. Returns what went wrong, if anything did.
Service = Callable[[bytes], str]
Headers = list[tuple[bytes, bytes]]


class ProxyError(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class Peer:
    """One side of the proxy: a socket, and the parser of what it sends."""

    def __init__(self, connection: socket.socket, parser: h11.Connection) -> None:
        self.socket = connection
        self.parser = parser

    async def receive(self) -> object:
        while (event := self.parser.next_event()) is h11.NEED_DATA:
            self.parser.receive_data(await asyncio.get_running_loop().sock_recv(self.socket, CHUNK))
        return event

    async def send(self, message: bytes | h11.Event) -> None:
        data = message if isinstance(message, bytes) else self.parser.send(message)
        await asyncio.get_running_loop().sock_sendall(self.socket, data or b"")

    @property
    def unparsed(self) -> bytes:
        return self.parser.trailing_data[0]


async def serve(
    connection: socket.socket, refusal: Refusal, services: Mapping[str, Service]
) -> None:
    """Serve one connection from the sandbox. `services` are Buddy's own, by URL."""
    client = Peer(connection, h11.Connection(h11.SERVER))
    try:
        request = await client.receive()
        if not isinstance(request, h11.Request):
            return
        if service := services.get(request.target.decode()):
            await _answer(client, HTTPStatus.OK, await in_thread(service, await _body(client)))
        else:
            await _pass_on(client, request, refusal)
    except h11.ProtocolError as error:
        await _answer(client, HTTPStatus.BAD_REQUEST, f"Buddy's proxy got bad HTTP: {error}")
    except ProxyError as error:
        await _answer(client, error.status, str(error))


async def _pass_on(client: Peer, request: h11.Request, refusal: Refusal) -> None:
    is_tunnel = request.method == b"CONNECT"
    url, host, port = _destination(request.target.decode(), is_tunnel)
    # The name is judged before it is looked up, since a lookup can carry data out too.
    if reason := await refusal(host, port, ()):
        raise ProxyError(HTTPStatus.FORBIDDEN, reason)
    addresses = await in_thread(_resolve, host)
    if reason := await refusal(host, port, addresses):
        raise ProxyError(HTTPStatus.FORBIDDEN, reason)
    to = authority(host, port)
    try:
        upstream = await in_thread(_upstream, host, port, addresses, is_tunnel)
        connection = await (_connect_to(upstream) if upstream else connect(addresses, port))
    except (OSError, ValueError) as error:
        message = f"Buddy's proxy could not reach {to}: {str(error) or 'it timed out'}"
        raise ProxyError(HTTPStatus.BAD_GATEWAY, message) from None
    with connection:
        if upstream and upstream.scheme != "http":
            await _open_socks_tunnel(connection, upstream, host, port)
            upstream = None  # from here on, the host itself is at the other end
        server = Peer(connection, h11.Connection(h11.CLIENT))
        if is_tunnel:
            await _tunnel(client, server, to, upstream)
            return
        # Rebuilt from what was judged, so that an upstream proxy cannot read another host into it.
        origin = to.removesuffix(":80")
        target = url._replace(scheme="", netloc="", path=url.path or "/", fragment="").geturl()
        headers = [(b"Host", origin.encode()), *_end_to_end(request.headers.raw_items(), b"host")]
        if upstream:
            target, headers = f"http://{origin}{target}", headers + _credentials(upstream)
        await server.send(h11.Request(method=request.method, target=target, headers=headers))
        await _exchange(client, server)


def _destination(target: str, is_tunnel: bool) -> tuple[SplitResult, str, int]:
    with contextlib.suppress(ValueError):
        url = urlsplit(f"http://{target}" if is_tunnel else target)
        host = (url.hostname or "").rstrip(".")
        if url.scheme == "http" and re.fullmatch(HOST, host, re.ASCII):
            return url, host, url.port or (443 if is_tunnel else 80)
    message = "Buddy's proxy takes CONNECT host:port, or a request for a whole http:// URL."
    raise ProxyError(HTTPStatus.BAD_REQUEST, message)


def _resolve(host: str | None) -> list[str]:
    """Return no address for an unknown name, which an upstream proxy may yet know."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return [*dict.fromkeys(str(address[0]) for *_, address in found)]


def _upstream(
    host: str, port: int, addresses: Sequence[str], is_tunnel: bool
) -> SplitResult | None:
    """Return the user's own proxy, if they have one for this host."""
    proxies = urllib.request.getproxies()
    url = proxies.get("https" if is_tunnel else "http") or proxies.get("all")
    is_local = any(ipaddress.ip_address(address).is_loopback for address in addresses)
    if not url or is_local or urllib.request.proxy_bypass(authority(host, port)):
        return None
    if any(_is_exempt(host, entry.strip()) for entry in proxies.get("no", "").split(",")):
        return None
    upstream = urlsplit(url if "://" in url else f"http://{url}")
    if upstream.scheme not in UPSTREAM_PORTS:
        raise ValueError(f"the user's proxy is {upstream.scheme}://, not http:// or socks5://")
    return upstream


def _is_exempt(host: str, entry: str) -> bool:
    """Match the entries of NO_PROXY that urllib does not know: `10.0.0.0/8` and `*.example.com`."""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return fnmatch.fnmatchcase(host, entry.lower())


async def _connect_to(upstream: SplitResult) -> socket.socket:
    port = upstream.port or UPSTREAM_PORTS[upstream.scheme]
    try:
        return await connect(await in_thread(_resolve, upstream.hostname), port)
    except OSError as error:
        raise OSError(f"the user's own proxy, on port {port}, does not answer. {error}") from None


async def _open_socks_tunnel(
    connection: socket.socket, upstream: SplitResult, host: str, port: int
) -> None:
    """Have a SOCKS5 proxy connect to a host, whose name it looks up itself."""
    from socksio import SOCKSError, socks5

    loop, protocol = asyncio.get_running_loop(), socks5.SOCKS5Connection()

    async def read(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := await loop.sock_recv(connection, size - len(data))):
                raise SOCKSError("it hung up")
            data += more
        return data

    async def ask(request: Any, reply_size: int) -> bytes:
        protocol.send(request)
        await loop.sock_sendall(connection, protocol.data_to_send())
        return await read(reply_size)

    methods = [socks5.SOCKS5AuthMethod.NO_AUTH_REQUIRED]
    methods += [socks5.SOCKS5AuthMethod.USERNAME_PASSWORD] if upstream.username else []
    try:
        async with asyncio.timeout(3 * CONNECT_SECONDS):
            protocol.receive_data(await ask(socks5.SOCKS5AuthMethodsRequest(methods), 2))
            if protocol.state is socks5.SOCKS5State.CLIENT_WAITING_FOR_USERNAME_PASSWORD:
                login = socks5.SOCKS5UsernamePasswordRequest(*_login(upstream))
                protocol.receive_data(await ask(login, 2))
            if protocol.state is not socks5.SOCKS5State.CLIENT_AUTHENTICATED:
                raise SOCKSError("it refused the login")
            command = socks5.SOCKS5Command.CONNECT
            head = await ask(socks5.SOCKS5CommandRequest.from_address(command, (host, port)), 5)
            await read({1: 5, 4: 17}.get(head[3], head[4] + 2))  # its own address, by type
            if head[1]:
                raise SOCKSError(socks5.SOCKS5ReplyCode(head[1:2]).name.lower().replace("_", " "))
    except (OSError, ValueError, SOCKSError) as error:
        message = f"The user's own proxy could not reach {host}: {str(error) or 'it timed out'}."
        raise ProxyError(HTTPStatus.BAD_GATEWAY, message) from None


def _login(upstream: SplitResult) -> tuple[bytes, bytes]:
    return unquote_to_bytes(upstream.username or ""), unquote_to_bytes(upstream.password or "")


def _credentials(upstream: SplitResult) -> Headers:
    if upstream.username is None:
        return []
    pair = b":".join(_login(upstream))
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair))]


def _end_to_end(headers: Iterable[tuple[bytes, bytes]], *dropped: bytes) -> Headers:
    kept = [header for header in headers if header[0].lower() not in (*HOP_HEADERS, *dropped)]
    return [*kept, (b"Connection", b"close")]


async def _tunnel(client: Peer, server: Peer, to: str, upstream: SplitResult | None) -> None:
    if upstream:
        headers = [(b"Host", to.encode()), *_credentials(upstream)]
        await server.send(h11.Request(method="CONNECT", target=to, headers=headers))
        response = await server.receive()
        status = response.status_code if isinstance(response, h11.Response) else None
        if status != HTTPStatus.OK:
            message = f"The user's own proxy answered {status} for {to}."
            raise ProxyError(HTTPStatus.BAD_GATEWAY, message)
    await client.send(b"HTTP/1.1 200 Connection established\r\n\r\n" + server.unparsed)
    await server.send(client.unparsed)
    await relay(client.socket, server.socket)


async def _exchange(client: Peer, server: Peer) -> None:
    """Send the request's body while the response comes, since a server may answer early."""

    async def upload() -> None:
        with contextlib.suppress(OSError, h11.ProtocolError):
            while isinstance(event := await client.receive(), h11.Data):
                await server.send(event)
                await asyncio.sleep(0)
            await server.send(h11.EndOfMessage())
            return
        with contextlib.suppress(OSError):
            server.socket.shutdown(socket.SHUT_WR)

    uploading = asyncio.create_task(upload())
    try:
        while isinstance(head := await server.receive(), h11.InformationalResponse):
            await client.send(_head(head.status_code, head.reason, head.headers.raw_items()))
        if isinstance(head, h11.Response):
            headers = _end_to_end(head.headers.raw_items())
            await client.send(_head(head.status_code, head.reason, headers) + server.unparsed)
            await pump(server.socket, client.socket)
    except h11.ProtocolError as error:
        raise ProxyError(
            HTTPStatus.BAD_GATEWAY, f"The server's answer is no HTTP: {error}"
        ) from None
    finally:
        uploading.cancel()
        await asyncio.wait([uploading])


async def _body(client: Peer) -> bytes:
    body = b""
    while isinstance(event := await client.receive(), h11.Data):
        body += event.data
        if len(body) > MAX_MESSAGE_BYTES:
            raise ProxyError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "the message is too long")
    return body


async def _answer(client: Peer, status: HTTPStatus, message: str) -> None:
    body = f"{message}\n".encode(errors="replace")
    headers = [(b"Content-Type", b"text/plain"), (b"Content-Length", b"%d" % len(body))]
    await client.send(_head(status, status.phrase.encode(), _end_to_end(headers)) + body)


def _head(status: int, reason: bytes, headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    lines = [b"HTTP/1.1 %d %s" % (status, reason), *(b": ".join(header) for header in headers)]
    return b"\r\n".join([*lines, b"", b""])
