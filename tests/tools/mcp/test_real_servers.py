"""The reference servers from npm."""

import json
import os
import socket
import subprocess

import pytest

from buddy.config.settings import McpServer
from buddy.core.errors import ToolError
from buddy.core.messages import ImageBlock
from support.mcp_calls import use
from support.running import needs


@pytest.fixture
def everything_on_http():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with subprocess.Popen(
        ["mcp-server-everything", "streamableHttp"],
        env={"PATH": os.environ["PATH"], "PORT": str(port)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert any("listening" in line for line in process.stderr)
            yield McpServer("all", url=f"http://127.0.0.1:{port}/mcp"), process
        finally:
            process.kill()


async def check_everything(group):
    assert "Everything" in await group.open()
    assert (await use(group, "echo", message="你好")).text == "Echo: 你好"
    assert "is 5" in (await use(group, "get-sum", a=2, b=3)).text
    with pytest.raises(ToolError, match="'b' is a required property"):
        await use(group, "get-sum", a=2)
    picture = await use(group, "get-tiny-image")
    assert [b.media_type for b in picture.blocks if isinstance(b, ImageBlock)] == ["image/png"]
    weather = await use(group, "get-structured-content", location="Chicago")
    assert "temperature" in json.loads(weather.text)
    assert "](demo://" in (await use(group, "get-resource-links", count=2)).text
    shown = []
    await use(group, "trigger-long-running-operation", shown.append, duration=0.1, steps=2)
    assert shown == ["1/2\n", "2/2\n"]


@needs("mcp-server-everything")
async def test_everything_over_stdio(groups):
    await check_everything(groups(McpServer("all", command="mcp-server-everything")))


@needs("mcp-server-everything")
async def test_everything_over_http_until_it_goes_away(everything_on_http, groups):
    server, process = everything_on_http
    group = groups(server)
    await check_everything(group)
    process.kill()
    process.wait()
    with pytest.raises(ToolError, match=r"(?s)has stopped.*all: true"):
        await use(group, "echo", message="anyone?")
    with pytest.raises(ToolError, match="its url cannot be reached"):
        await group.open()


@needs("mcp-server-filesystem")
async def test_filesystem(groups, project):
    group = groups(McpServer("fs", command="mcp-server-filesystem", args=(".",)))
    await group.open()
    note = project / "note.txt"
    await use(group, "write_file", path=str(note), content="héllo\n")
    assert note.read_text() == "héllo\n"
    assert (await use(group, "read_text_file", path=str(note))).text == "héllo\n"
    missing = await use(group, "read_text_file", path=str(project / "none"))
    assert (missing.state, "ENOENT" in missing.text) == ("error", True)
