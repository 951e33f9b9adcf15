"""Confining commands, for `auto` mode."""

from buddy.host.sandbox.approver import HostApprover
from buddy.host.sandbox.sandbox import Sandbox

__all__ = ["HostApprover", "Sandbox"]
