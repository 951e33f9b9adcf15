import asyncio
import json

import pytest

from support.mcp_calls import context, tiny, use

FIELDS = {
    "name": {"type": "string", "title": "Your name"},
    "age": {"type": "integer", "minimum": 0},
    "size": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}], "default": "s"},
    "tags": {"type": "array", "items": {"type": "string", "enum": ["a", "b"]}},
    "sure": {"type": "boolean"},
    "note": {"type": "string"},
}
FORM = {
    "message": "Who is it?",
    "requestedSchema": {"type": "object", "properties": FIELDS, "required": ["name"]},
}
LINK = {"mode": "url", "message": "Pay", "url": "https://example.invalid/", "elicitationId": "1"}


class Person:
    def __init__(self, *answers, pause=0):
        self.answers, self.asked, self.pause = list(answers), [], pause

    async def approve(self, request):
        return True

    async def answer(self, question):
        self.asked.append(question)
        await asyncio.sleep(self.pause)
        return self.answers.pop(0)


@pytest.fixture
async def elicit(groups):
    group = groups(tiny())
    await group.open()
    await use(group, "add_tool", name="elicit")

    async def run(ctx, params=FORM):
        return json.loads((await use(group, "elicit", print, ctx, **params)).text)

    return run


async def test_each_field_is_asked_checked_and_typed(elicit):
    user = Person("Answer", "007", "-1", "old", "42", "Small", "A, b", "no", "Leave it out")
    content = {"name": "007", "age": 42, "size": "s", "tags": ["a", "b"], "sure": False}
    assert await elicit(context(user)) == {"action": "accept", "content": content}
    assert user.asked[0].text == "The MCP server tiny asks: Who is it?"
    assert (user.asked[1].text, user.asked[1].options) == ("Your name, for tiny", ())
    assert user.asked[3].text.startswith("-1 is less than the minimum of 0.")
    assert user.asked[5].options == ("Small", "Leave it out")


async def test_the_user_can_decline_give_up_or_open_a_link(elicit):
    assert await elicit(context(Person("Decline"))) == {"action": "decline"}
    assert await elicit(context(Person("Answer", "Ann", ""))) == {"action": "cancel"}
    user = Person("I have opened it")
    assert await elicit(context(user), LINK) == {"action": "accept"}
    assert LINK["url"] in user.asked[0].text


async def test_with_nobody_to_ask_it_is_declined_and_that_is_said(elicit):
    events = []
    assert await elicit(context(None, events.append)) == {"action": "decline"}
    assert "Who is it?" in events[0].text and "declined" in events[0].text


async def test_the_users_time_is_not_the_servers(elicit, monkeypatch):
    monkeypatch.setenv("MCP_TOOL_TIMEOUT", "2000")
    assert await elicit(context(Person("Decline", pause=2.2))) == {"action": "decline"}


async def test_an_interrupt_takes_the_question_away(elicit):
    user = Person(pause=600)
    call = asyncio.create_task(elicit(context(user)))
    while not user.asked:
        await asyncio.sleep(0.01)
    call.cancel()
    await asyncio.wait([call])
    assert await elicit(context(Person("Decline"))) == {"action": "decline"}
