"""What a call would touch. Permissions, the approval dialog and undo all work from this."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class ReadPath:
    path: Path  # absolute, links not resolved


@dataclass(frozen=True)
class WritePath:
    path: Path  # absolute, links not resolved


@dataclass(frozen=True)
class RunCommand:
    command: str
    cwd: Path
    shell: Literal["bash", "powershell"] = "bash"
    outside_sandbox: bool = False
    typed: bool = False  # into a running program, which need not be a shell


@dataclass(frozen=True)
class ReachHost:
    host: str


@dataclass(frozen=True)
class Bookkeeping:
    """Touches only Buddy's own state, such as the task list, so there is nothing to approve."""

    name: str = ""  # of the skill or subagent that it starts, which a rule may single out


Access = ReadPath | WritePath | RunCommand | ReachHost | Bookkeeping
