"""A plain function as a tool."""

from collections.abc import Callable, Sequence
from typing import Any

from buddy.tools.base import Middleware, ToolBase


class FunctionTool(ToolBase):
    """The name, description and schema come from `fn`: its name, docstring and annotations."""

    def __init__(
        self,
        fn: Callable[..., Any],
        is_read_only: bool = False,
        *,
        name: str | None = None,
        description: str = "",
        is_concurrency_safe: bool | None = None,
        check_permissions: Callable[..., Any] | None = None,
        middleware: Sequence[Middleware] = (),
    ) -> None:
        self.name = name or getattr(fn, "__name__", "")
        self.description = description
        self.is_read_only = is_read_only
        self.is_concurrency_safe = is_concurrency_safe
        self.middleware = middleware
        self.call = fn  # type: ignore[method-assign]
        if check_permissions:
            self.check_permissions = check_permissions  # type: ignore[method-assign]
        # Declared at once, so that a mistake is reported on the line that made it.
        self.description, self.input_schema = self.declaration.description, self.declaration.schema
