"""Keeping calls and results paired, whatever a crash or a damaged line took out of a journal."""

from buddy.core.conversation import (
    Compacted,
    Conversation,
    Entry,
    FileRead,
    RequestStarted,
    Rewound,
)
from buddy.core.messages import AssistantMessage, Message, ToolCall, ToolResult, failure

INTERRUPTED = "This call was interrupted; its effect is unknown. Check before you repeat it."


class Repairer:
    """Adds entries to a conversation so that each call gets exactly one result.

    Repairs are made on the way in, so that a later rewind finds a sound history at every point.
    """

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._open: dict[str, ToolCall] = {}
        self._reads: list[str] = []  # since the open calls were made

    def add(self, entry: Entry) -> None:
        if isinstance(entry, ToolResult):
            if not self._open.pop(entry.call_id, None):
                return
        elif isinstance(entry, Message | RequestStarted | Compacted | Rewound):
            self.close_calls()
        match entry:
            case AssistantMessage(calls=calls):
                self._open = {call.id: call for call in calls}
            case FileRead(path):
                self._reads.append(path)
            case Compacted():
                entry = self._cut_between_pairs(entry)
        self._conversation.add(entry)

    def close_calls(self) -> int:
        """Returns how many were open."""
        calls, reads = self._open.values(), self._reads
        self._open, self._reads = {}, []
        for call in calls:
            self._conversation.add(failure(call, INTERRUPTED))
        if calls:  # the model may never have seen what these calls read
            for path in reads:
                self._conversation.add(FileRead(path, digest="", seen=()))
        return len(calls)

    def _cut_between_pairs(self, entry: Compacted) -> Compacted:
        """`kept` counts from the end, so a message lost from there moves the cut."""
        messages = self._conversation.messages
        result = [*entry.head, *messages[max(len(messages) - entry.kept, 0) :]]
        scratch = Repairer(Conversation())
        for message in result:
            scratch.add(message)
        scratch.close_calls()
        paired = scratch._conversation.messages
        return entry if paired == result else Compacted(tuple(paired), kept=0)
