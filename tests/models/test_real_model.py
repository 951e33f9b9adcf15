"""These run against the llama.cpp server that BUDDY_TEST_BASE_URL names."""

import json
import os

import pytest

from buddy.core.errors import ModelError
from buddy.core.events import Retrying
from buddy.core.messages import UserMessage
from support.wire import APIS, answered, tool

URL = os.environ.get("BUDDY_TEST_BASE_URL")
pytestmark = [
    pytest.mark.skipif(not URL, reason="BUDDY_TEST_BASE_URL is not set"),
    pytest.mark.timeout(900),
]


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("api", APIS)
async def test_a_tool_call_is_completed(dial, api, streamed):
    line = dial(
        base_url=URL,
        model="",
        api=api,
        stream=streamed,
        max_output_tokens=60,
        body={"temperature": 0},
    )
    question = UserMessage("What does notes.txt say?")
    read = tool(type="object", properties={"path": {"type": "string"}}, required=["path"])

    first = await line.reply(question, tools=[read])
    call = first.message.calls[0]
    assert (call.name, json.loads(call.arguments)) == ("read", {"path": "notes.txt"})

    history = answered(first.message, "The launch code is 7391.")[1:]
    second = await line.reply(question, *history, tools=[read])
    assert "7391" in second.message.text
    assert second.usage.input_tokens > first.usage.input_tokens
    assert not line.seen(Retrying)


@pytest.mark.parametrize("api", APIS)
async def test_an_overflow_states_the_window_that_the_server_tells(dial, api):
    told = dial("llama.cpp", base_url=URL, model="").model
    await told.start(print)
    line = dial(base_url=URL, model="", api=api)
    with pytest.raises(ModelError, match="/compact"):
        await line.ask(UserMessage("word " * told.context_window * 2))
    assert line.model.context_window == told.context_window
