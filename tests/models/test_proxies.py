"""Proxies on loopback. Only they can reach the made-up host, so whatever arrives went through."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from buddy.config.settings import McpServer
from buddy.core.errors import BuddyError, ModelError
from buddy.core.events import ignore
from buddy.models.local.weights import find_weights
from buddy.tools.mcp.group import McpGroup
from buddy.tools.web_fetch import WebFetch
from support.scripted import Response
from support.wire import APIS, full_reply

HOST = "behind-the-proxy.invalid"


@pytest.fixture
async def socks(model):
    """A SOCKS5 proxy that leads every host to the scripted server, and notes what was asked."""

    async def pipe(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        _, count = await reader.readexactly(2)
        [method] = await reader.readexactly(count)
        writer.write(bytes([5, method]))
        if method == 2:
            server.logins.append(await reader.read(600))
            writer.write(b"\1\0")
        *_, length = await reader.readexactly(5)
        server.hosts.append((await reader.readexactly(length + 2))[:-2].decode())
        writer.write(b"\5\0\0\1" + bytes(6))
        far_reader, far_writer = await asyncio.open_connection(
            "127.0.0.1", urlsplit(model.url).port
        )
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    server = await asyncio.start_server(serve, "127.0.0.1")
    server.hosts, server.logins = [], []
    server.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    yield server
    server.close()


@pytest.mark.parametrize(
    ("scheme", "api"), [*zip(["socks", "socks5", "SOCKS5H"], APIS, strict=True)]
)
async def test_a_socks_proxy_alone_carries_a_request(model, dial, socks, monkeypatch, scheme, api):
    monkeypatch.setenv("all_proxy", f"{scheme}://me:secret@{socks.address}/")
    model.otherwise = full_reply(api)
    await dial(api=api, model="", base_url=f"http://{HOST}/v1").ask()
    await dial(api=api).ask()
    assert socks.hosts == [HOST] and b"secret" in socks.logins[0]


@pytest.mark.parametrize("scheme", ["socks", "socks5", "socks4"])
async def test_a_schemes_own_proxy_is_used_beside_it(model, dial, socks, monkeypatch, scheme):
    monkeypatch.setenv("all_proxy", f"{scheme}://{socks.address}")
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, model.url.removesuffix("/v1"))
    model.script("Hi")
    await dial(model="", base_url=f"http://{HOST}/v1").ask()
    assert model.received[0].path.startswith(f"http://{HOST}/") and not socks.hosts


async def test_a_proxy_that_cannot_be_used_is_named_without_its_password(dial, socks, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"gopher://me:secret@{socks.address}")
    with pytest.raises(ModelError, match=f"the proxy gopher://{socks.address} is not") as caught:
        await dial(model="", base_url=f"http://{HOST}/v1").ask()
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("scheme", "shown", "replies", "cause"),
    [
        ("socks", "socks5", [b"HTTP/1.1 400 Bad Request\r\n\r\n"], "Malformed reply"),
        ("socks5", "socks5", [b"\5\2", b"\1\1"], "Invalid username/password"),
        ("socks5", "socks5", [b"\5\2", b"\1\0", b"\5\4\0\1" + bytes(6)], "Host unreachable"),
        ("http", "http", [b"HTTP/1.1 407 Login needed\r\n\r\n"], "407 Login needed"),
    ],
    ids=["not socks", "socks login", "socks host", "http login"],
)
async def test_a_proxy_that_refuses_is_named_without_its_password(
    dial, monkeypatch, scheme, shown, replies, cause
):
    async def serve(reader, writer):
        for reply in replies:
            await reader.read(4096)
            writer.write(reply)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        monkeypatch.setenv("all_proxy", f"{scheme}://me:secret@{address}")
        with pytest.raises(ModelError) as caught:
            await dial(model="", base_url=f"https://{HOST}/v1").ask()
    assert f"{cause} (through the proxy {shown}://{address})" in str(caught.value)
    assert "secret" not in str(caught.value)


@pytest.fixture
def behind_socks(socks, monkeypatch):
    monkeypatch.setenv("all_proxy", f"socks://{socks.address}")
    yield
    assert set(socks.hosts) == {HOST}


async def test_a_download_goes_through_it(behind_socks, home, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", f"http://{HOST}")
    with pytest.raises(BuddyError, match="HTTP 501"):  # the scripted server's answer to HEAD
        await find_weights("maker/tiny/tiny.gguf", home, ignore)


async def test_web_fetch_goes_through_it(behind_socks, model, ctx):
    model.pages["/page"] = Response([b"Hello"], headers={"content-type": "text/plain"})
    assert "Hello" in str(await WebFetch().call(ctx, f"http://{HOST}/page"))


async def test_an_mcp_server_is_reached_through_it(behind_socks, model, project):
    group = McpGroup(McpServer("far", url=f"http://{HOST}/mcp"), cwd=project, hidden_env=())
    with pytest.raises(BuddyError):  # what answers is no MCP server
        await group.open()
    await group.aclose()
    assert model.received[0].path == "/mcp"


@pytest.mark.parametrize("transport", ["", "sse"])
async def test_an_mcp_server_names_the_proxy_that_refused(model, project, monkeypatch, transport):
    proxy = model.url.removesuffix("/v1")  # which answers CONNECT with 501
    monkeypatch.setenv("https_proxy", proxy)
    server = McpServer("far", url=f"https://{HOST}/mcp", type=transport)
    group = McpGroup(server, cwd=project, hidden_env=())
    with pytest.raises(BuddyError, match=f"501 .*through the proxy {proxy}"):
        await group.open()
    await group.aclose()
