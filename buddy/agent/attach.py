"""A file that the user attaches to a message."""

from buddy.agent.runtime import Runtime
from buddy.core.errors import ToolError
from buddy.core.messages import Block, TextBlock
from buddy.core.permission import PermissionBehavior
from buddy.permissions.engine import decide
from buddy.tools.base import Invocation, invoke
from buddy.tools.files.read import Read


async def attach_file(runtime: Runtime, path: str) -> tuple[Block, ...]:
    """It is a Read that the user has approved by naming it. Deny rules still hold."""
    read, context = Read(), runtime.context
    arguments = read.declaration.validate({"file_path": path})
    verdict = decide(
        runtime.policy, read.name, read.accesses(arguments, context), is_read_only=True
    )
    if verdict.behavior is PermissionBehavior.DENY:
        raise ToolError(verdict.reason)
    chunk = await invoke(read, (), lambda text: None, Invocation(read.name, arguments, context))
    if chunk.state == "error":
        raise ToolError(chunk.text)
    return (TextBlock(f"The user attached {path}:"), *chunk.blocks)
