"""What fills the context window."""

from buddy.agent.gauge import BYTES_PER_TOKEN, text_tokens, tokens
from buddy.agent.runtime import Runtime
from buddy.core.messages import AssistantMessage, ToolResult, UserMessage


def fixed_parts(runtime: Runtime) -> dict[str, int]:
    """What no compaction can shrink."""
    tools = runtime.toolkit.offered(runtime.conversation.open_groups)
    return {
        "system prompt and instructions": text_tokens(runtime.system_prompt),
        "tool schemas": sum(tool.declaration.size for tool in tools) // BYTES_PER_TOKEN,
    }


def breakdown(runtime: Runtime) -> dict[str, int]:
    kinds = {"your messages": UserMessage, "replies": AssistantMessage, "tool results": ToolResult}
    messages = runtime.conversation.messages
    return fixed_parts(runtime) | {
        part: tokens(m for m in messages if isinstance(m, kind)) for part, kind in kinds.items()
    }


def tokens_in_use(runtime: Runtime) -> int:
    return runtime.gauge.in_use(runtime.conversation.messages, sum(fixed_parts(runtime).values()))
