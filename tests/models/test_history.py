import itertools

import pytest

from buddy.core.events import ReasoningDelta
from buddy.core.messages import (
    AssistantMessage,
    ImageBlock,
    TextBlock,
    ToolCall,
    ToolResult,
    UserMessage,
)
from support.scripted import call, delta
from support.wire import APIS, HELLO, answered, fragment, full_reply, stream


def sent(model):
    """The last request's history, from after the system prompt and the first message."""
    return model.requests[-1]["messages"][2:]


def result(call_id, *content):
    return ToolResult(call_id, "read", content or (TextBlock(f"for {call_id}"),))


def calling(*ids, arguments="{}"):
    return AssistantMessage(calls=tuple(ToolCall(call_id, "read", arguments) for call_id in ids))


async def test_recurring_ids_are_echoed_to_their_provider_and_made_unique_for_another(model, dial):
    model.script(*[stream(fragment(0, "functions.read:0", "read", "{}"))] * 2, "own", "foreign")
    line = dial()
    history = answered(await line.ask(), "first") + answered(await line.ask(), "second")[1:]
    await line.ask(*history)
    assert [m.get("tool_call_id") for m in sent(model)] == [None, "functions.read:0"] * 2
    assert model.results == ["first", "second"]
    await dial(model="another").ask(*history)
    ids = [message["tool_call_id"] for message in sent(model)[1::2]]
    assert ids == [message["tool_calls"][0]["id"] for message in sent(model)[::2]]
    assert len(set(ids)) == 2
    assert all(call_id.isidentifier() for call_id in ids)


@pytest.mark.parametrize("arguments", ["", '{"a": 1}{"a": 2}', '{"a": "cut', "[1]", '{"a": NaN}'])
async def test_broken_arguments_are_replayed_as_an_empty_object(model, dial, arguments):
    model.script("Hi")
    await dial().ask(HELLO, calling("a", arguments=arguments), result("a"))
    assert sent(model)[0]["tool_calls"][0]["function"]["arguments"] == "{}"


async def test_content_is_null_only_beside_calls_and_empty_turns_are_dropped(model, dial):
    model.script("Hi")
    empty = [AssistantMessage(" ", reasoning="Hmm."), UserMessage("")]
    await dial().ask(
        HELLO, *empty, calling("a"), result("a", TextBlock("")), AssistantMessage("Hi")
    )
    assert [message["content"] for message in sent(model)] == [None, "(no output)", "Hi"]


async def test_each_call_is_followed_by_exactly_one_result(model, dial):
    model.script("1", "2")
    line, history = dial(), [HELLO, calling("a", "b", "c"), result("c"), HELLO, result("stray")]
    await line.ask(*history)
    assert [message.get("tool_call_id") for message in sent(model)] == [None, "a", "b", "c", None]
    assert "interrupted" in model.results[0]
    await line.ask(*history, result("a"))
    assert model.results[0] == "for a"


async def test_images_follow_all_the_results_in_one_user_message(model, dial):
    model.script("Hi")
    results = [result("a", ImageBlock("AAAA")), result("b", ImageBlock("BBBB", "image/gif"))]
    await dial().ask(HELLO, calling("a", "b"), *results)
    assert model.results == ["[image]", "[image]"]
    urls = [part["image_url"]["url"] for part in sent(model)[3]["content"][1:]]
    assert urls == ["data:image/png;base64,AAAA", "data:image/gif;base64,BBBB"]


@pytest.mark.parametrize("api", APIS)
async def test_undecodable_bytes_are_spelled_out(model, dial, api):
    model.script(full_reply(api))
    await dial(api=api).ask(UserMessage("caf\udce9"))
    assert rb"caf\\xe9" in model.received[0].body


@pytest.mark.parametrize(("preset", "blank"), [("deepseek", ""), ("kimi", " ")])
async def test_reasoning_is_on_every_assistant_message_where_required(model, dial, preset, blank):
    model.script(stream(delta(reasoning_content="Hmm."), fragment(0, "a", "read")), "Hi")
    line = dial(preset)
    foreign = AssistantMessage("Hi", reasoning="Another model's")
    await line.ask(*answered(await line.ask()), foreign, HELLO)
    assert [message["reasoning_content"] for message in sent(model)[:3:2]] == ["Hmm.", blank]


@pytest.mark.parametrize(
    "names", [["reasoning"], ["reasoning_content"], ["reasoning_content", "reasoning"]]
)
async def test_reasoning_shows_once_and_goes_back_under_its_own_name(model, dial, names):
    model.script(stream(delta(**dict.fromkeys(names, "Hmm.")), delta(content="Hi")), "2")
    line = dial()
    await line.ask(*answered(await line.ask()), HELLO)
    assert line.text(ReasoningDelta) == "Hmm."
    assert sent(model)[0] == {"role": "assistant", "content": "Hi", names[0]: "Hmm."}


async def test_thought_signatures_go_back_whole_and_foreign_calls_get_a_stand_in(model, dial):
    signed = {"vertex": {"thought_signature": "x"}}
    pieces = [fragment(None, "a", "read", "{}"), fragment(extra_content=signed)]
    model.script(stream(*pieces, fragment(None, "b", "read", "{}")), "Hi")
    line = dial("gemini")
    await line.ask(*answered(await line.ask()), calling("c"), result("c"))
    calls = [call for message in sent(model) for call in message.get("tool_calls", ())]
    stand_in = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    assert [call.get("extra_content") for call in calls] == [signed, None, stand_in]


async def test_reasoning_details_are_joined_and_encrypted_ones_left_alone(model, dial):
    text, sealed = (
        {"type": "reasoning.text", "index": 0},
        {"type": "reasoning.encrypted", "index": 0},
    )
    pieces = [text | {"text": "Hm"}, text | {"text": "m."}, text | {"text": "", "signature": "x"}]
    secrets = [sealed | {"data": "1"}, sealed | {"data": "2"}]
    deltas = [delta(reasoning_details=[piece]) for piece in pieces + secrets]
    model.script(stream(*deltas, fragment(0, "a", "read")), "Hi")
    line = dial()
    await line.ask(*answered(await line.ask()))
    assert line.text(ReasoningDelta) == "Hmm."
    joined = text | {"text": "Hmm.", "signature": "x"}
    assert sent(model)[0]["reasoning_details"] == [joined, *secrets]


@pytest.mark.parametrize(("old", "new"), list(itertools.product(APIS, APIS)))
async def test_another_model_gets_the_text_and_calls_but_no_reasoning(model, dial, old, new):
    model.script(full_reply(old), full_reply(new))
    await dial(api=new, model="another").ask(*answered(await dial(api=old).ask()))
    body = model.received[1].body.decode()
    assert "Looking." in body
    assert body.count('"c1"') == 2
    assert not any(word in body for word in ("Hmm.", "sealed", "signed", "phase"))


@pytest.mark.parametrize("api", APIS)
async def test_each_request_extends_the_last_byte_for_byte(model, dial, api):
    model.otherwise = full_reply(api)
    line, history = dial(api=api), [HELLO]
    for said in ([], [HELLO], [HELLO, HELLO]):
        history += answered(await line.ask(*history))[1:] + said
    await dial(api=api).ask(*history)  # as after a resume
    for last, following in itertools.pairwise(model.received):
        assert last.body.endswith(b"]}")
        assert following.body.startswith(last.body.removesuffix(b"]}") + b",")


async def test_a_rewritten_history_is_sent_as_it_now_is(model, dial):
    model.script(call("read"), "1", "2")
    line = dial()
    message = await line.ask()
    await line.ask(*answered(message, "long"))
    await line.ask(*answered(message, "short"))
    assert model.results == ["short"]
