"""A journal as Markdown: everything that was said, whatever was later compacted or rewound."""

from collections.abc import Iterable, Iterator

from buddy.core.conversation import Compacted, Entry, RequestStarted, Rewound
from buddy.core.messages import AssistantMessage, ToolResult, UserMessage, text_of
from buddy.core.text import cut_middle, fenced
from buddy.sessions.store import SessionInfo

BRIEF_CHARS = 400


def transcript(info: SessionInfo, entries: Iterable[Entry], *, brief: bool) -> Iterator[str]:
    """Yield the paragraphs. `brief` cuts long attachments, arguments and results."""

    def block(text: str, language: str = "") -> str:
        return fenced(cut_middle(text, BRIEF_CHARS) if brief else text, language)

    yield f"# {info.title}"
    yield f"Conversation {info.id} in {info.cwd}, last used {info.updated:%Y-%m-%d %H:%M}."
    for entry in entries:
        match entry:
            case RequestStarted(number):
                yield f"## Request {number}"
            case UserMessage(text, attachments, "user"):
                yield f"**User:** {text}"
                yield from (block(text_of([attachment])) for attachment in attachments)
            case AssistantMessage(text, calls):
                yield from [f"**Buddy:**\n\n{text}"] if text else []
                yield from (f"**{call.name}**\n{block(call.arguments, 'json')}" for call in calls)
            case ToolResult(name=name, is_error=is_error):
                yield f"{name} {'failed' if is_error else 'returned'}:\n{block(entry.text)}"
            case Compacted():
                yield "*The context was compacted here.*"
            case Rewound(request):
                yield f"*Rewound to before request {request}.*"
