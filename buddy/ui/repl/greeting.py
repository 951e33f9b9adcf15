"""The first and the last thing that a conversation prints."""

from buddy.agent.agent import Agent
from buddy.core.events import ModelReplied, Steered, TextDelta
from buddy.core.messages import AssistantMessage, Usage, UserMessage
from buddy.core.text import counted, cut_end
from buddy.ui.repl.view import View

MESSAGES_RECALLED = 6
LONGEST_RECALLED = 3000


def greet(view: View, agent: Agent) -> None:
    runtime = agent.runtime
    if requests := runtime.conversation.requests:
        view.printer.note(f"Resumed after {counted(len(requests), 'request')}. It ended with:")
        _recall(view, agent)
    for notice in runtime.take_notices():
        view.on_event(notice)
    view.screen.redraw()


def _recall(view: View, agent: Agent) -> None:
    said = [
        message
        for message in agent.runtime.conversation.messages
        if isinstance(message, AssistantMessage)
        or (isinstance(message, UserMessage) and message.author == "user")
        if message.text
    ]
    for message in said[-MESSAGES_RECALLED:]:
        if isinstance(message, UserMessage):
            view.on_event(Steered(message))
        else:
            view.on_event(TextDelta(cut_end(message.text, LONGEST_RECALLED)))
            view.on_event(ModelReplied(message, Usage()))


def say_goodbye(view: View, agent: Agent) -> None:
    for notice in agent.runtime.take_notices():
        view.on_event(notice)
    if agent.runtime.settings.persist and agent.runtime.conversation.requests:
        view.printer.note(f"To go on: buddy -r {agent.session_id[:8]}")
