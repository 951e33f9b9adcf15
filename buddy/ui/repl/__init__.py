"""The interactive prompt."""

from buddy.ui.repl.launch import run

__all__ = ["run"]
