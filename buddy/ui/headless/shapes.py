"""The JSON that scripts read. It has the shapes of Claude Code's, so that scripts carry over."""

import time
import uuid
from typing import Any

from buddy.agent.runtime import Runtime
from buddy.core.errors import LimitError, ModelError, StructuredOutputError, ToolError
from buddy.core.events import ModelReplied, Retrying
from buddy.core.messages import ToolCall, ToolResult, Usage
from buddy.prompts.commands import find_commands
from buddy.tools.builtin import SkillTool
from buddy.tools.schema import parse_arguments
from buddy.ui.headless.outcome import Outcome

Json = dict[str, Any]
LIMIT_SUBTYPES = {"turns": "error_max_turns", "budget": "error_max_budget_usd"}


def init(runtime: Runtime) -> Json:
    settings = runtime.settings
    tools = runtime.toolkit.offered(runtime.conversation.open_groups)
    commands = find_commands(settings.cwd, settings.root, settings.home, lambda warning: None)
    return {
        "type": "system",
        "subtype": "init",
        "cwd": str(settings.cwd),
        "model": runtime.model.name,
        "tools": [tool.name for tool in tools],
        "mcp_servers": [{"name": s.name, "status": "pending"} for s in settings.mcp_servers],
        "permissionMode": runtime.policy.mode,
        "slash_commands": list(commands),
        "skills": [name for t in tools if isinstance(t, SkillTool) for name in t.skills],
    }


def text_delta(text: str) -> Json:
    event = {"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}}
    return {"type": "stream_event", "event": event, "parent_tool_use_id": None}


def retry(event: Retrying) -> Json:
    return {
        "type": "system",
        "subtype": "api_retry",
        "attempt": event.attempt,
        "max_retries": event.max_retries,
        "retry_delay_ms": round(event.delay * 1000),
        "error_status": event.status,
        "error": event.error,
    }


def assistant(event: ModelReplied, model: str) -> Json:
    text = [{"type": "text", "text": event.message.text}] if event.message.text else []
    content = [*text, *map(_tool_use, event.message.calls)]
    message = {"role": "assistant", "model": model, "content": content}
    return {"type": "assistant", "message": message | {"usage": _usage(event.usage)}}


def _tool_use(call: ToolCall) -> Json:
    try:
        arguments = parse_arguments(call)
    except ToolError:
        arguments = {}
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def tool_result(result: ToolResult) -> Json:
    block = {"type": "tool_result", "tool_use_id": result.call_id, "content": result.text}
    content = [block | {"is_error": result.is_error}]
    return {"type": "user", "message": {"role": "user", "content": content}}


def result(outcome: Outcome) -> Json:
    reply, runtime = outcome.reply, outcome.agent.runtime if outcome.agent else None
    shape: Json = {
        "type": "result",
        "subtype": _subtype(outcome),
        "is_error": outcome.status != 0,
        "exit_status": outcome.status,
        "uuid": str(uuid.uuid4()),
        "duration_ms": round((time.monotonic() - outcome.started) * 1000),
        "duration_api_ms": round(outcome.seconds_in_model * 1000),
        "num_turns": reply.turns,
        "stop_reason": "end_turn" if outcome.is_answered else None,
        "total_cost_usd": reply.usage.cost_usd,
        "usage": _usage(reply.usage),
        "modelUsage": {runtime.model.name: _model_usage(reply.usage)} if runtime else {},
        "permission_denials": [
            {
                key: getattr(denial, key)
                for key in ("tool_name", "tool_use_id", "tool_input", "reason")
            }
            for denial in reply.denials
        ],
        "changed_files": list(reply.changed_files),
        "verified": reply.verified,
    }
    if runtime:
        whole = runtime.conversation.usage
        shape |= {"conversation_usage": _usage(whole), "conversation_cost_usd": whole.cost_usd}
    if isinstance(outcome.error, ModelError):
        shape["api_error_status"] = outcome.error.status
    if outcome.problems:
        return shape | {"errors": outcome.problems}
    if runtime and runtime.settings.json_schema is not None:
        shape["structured_output"] = reply.structured_output
    return shape | {"result": reply.text}


def _subtype(outcome: Outcome) -> str:
    if isinstance(outcome.error, StructuredOutputError):
        return "error_max_structured_output_retries"
    if isinstance(outcome.error, LimitError) and outcome.error.limit in LIMIT_SUBTYPES:
        return LIMIT_SUBTYPES[outcome.error.limit]
    return "error_during_execution" if outcome.problems else "success"


def _usage(usage: Usage) -> Json:
    """In this shape `input_tokens` leaves out the cached ones."""
    return {
        "input_tokens": usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
    }


def _model_usage(usage: Usage) -> Json:
    names = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
    return dict(zip(names, _usage(usage).values(), strict=True)) | {"costUSD": usage.cost_usd}
