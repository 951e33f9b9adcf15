"""A small model's call that arrives as text, because its server did not recognise it."""

import json

import pytest

from buddy.core.events import TextDelta
from support.agents import ask
from support.scripted import as_json, delta
from support.wire import answered, stream

CALL = '{"name": "read", "arguments": {"path": "a"}}'


def in_pieces(text):
    return stream(*(delta(content=text[n : n + 3]) for n in range(0, len(text), 3)))


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"\n```json\n{CALL}\n```\n",
        f"```\n{CALL}```",
        f"<think>Hmm.</think>\n{CALL}",
        '{\n  "type": "function",\n  "name": "read",\n  "parameters": {"path": "a"}\n}',
        json.dumps({"name": "read", "arguments": '{"path": "a"}'}),
    ],
)
async def test_a_reply_that_is_one_json_call_is_that_call(model, dial, text):
    model.script(in_pieces(text))
    line = dial()
    message = await line.ask()
    assert [(call.name, call.arguments) for call in message.calls] == [("read", '{"path": "a"}')]
    assert message.text == line.text(TextDelta) == ""


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "unheard_of", "arguments": {}}',
        '{"name": "read"}',
        '{"name": "read", "description": "Read a file.", "parameters": {}}',
        '{"name": ["read"], "arguments": {}}',
        f"You could call {CALL}",
        f"{CALL}\nThat is how.",
        f"```json\n{CALL}\n```\nor\n```json\n{CALL}\n```",
        f"{CALL}\n{CALL}",
        CALL[:-1],
        "```python\nprint(1)\n```",
    ],
)
async def test_anything_else_stays_an_answer(model, dial, text):
    model.script(in_pieces(text))
    line = dial()
    message = await line.ask()
    assert (message.calls, message.text, line.text(TextDelta)) == ((), text, text)


async def test_history_holds_it_as_a_real_call(model, dial):
    said = {"type": "message", "content": [{"type": "text", "text": CALL}], "stop_reason": "end"}
    model.otherwise = as_json(said)
    line = dial(api="anthropic")
    await line.ask(*answered(await line.ask()))
    assert [block["type"] for block in model.requests[1]["messages"][1]["content"]] == ["tool_use"]


async def test_it_is_validated_and_judged_like_any_call(model, project):
    model.script(
        '{"name": "Write", "arguments": {"file_path": "a.txt"}}',
        '{"name": "Write", "arguments": {"file_path": "a.txt", "content": "x"}}',
        "Refused.",
    )
    reply = await ask()
    assert "content" in model.results[0]
    assert [denial.tool_name for denial in reply.denials] == ["Write"]
    assert not (project / "a.txt").exists()


async def test_under_an_output_schema_it_is_the_answer(model):
    text = '{"name": "Glob", "arguments": {"pattern": "*"}}'
    model.script(text)
    reply = await ask(output_schema={"type": "object"})
    assert reply.structured_output == json.loads(text)
