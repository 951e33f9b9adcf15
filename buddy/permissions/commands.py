"""What a command line needs."""

from collections.abc import Iterator

from buddy.core.access import RunCommand
from buddy.permissions.modes import Kind
from buddy.permissions.need import Need, Part
from buddy.permissions.policy import Policy


def command_needs(policy: Policy, line: RunCommand) -> Iterator[Need]:
    yield Need(Kind.CHANGE, "A command may change things.", line=line)
    yield Need(Kind.NOTHING, line=line, part=Part(line.command))
