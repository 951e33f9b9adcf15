"""Reading rules such as `Bash(git push *)`, and matching them against a call's needs."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

from buddy.core.errors import UsageError
from buddy.core.permission import PermissionBehavior, Rule
from buddy.core.text import did_you_mean
from buddy.permissions.modes import Kind
from buddy.permissions.need import Need
from buddy.permissions.patterns import GUARDED, CommandPattern, DomainPattern, PathPattern

_SHELLS = ("bash", "powershell")
_READERS = ("read", "grep", "glob", "ls", "notebookread")
_WRITERS = ("edit", "write", "multiedit", "notebookedit")
# Claude Code narrows these by a name, which Buddy's calls do not declare.
_NOT_NARROWED = ("agent", "skill", "slashcommand", "websearch")
_OTHER_NAMES = {"task": "agent", "killbash": "killshell", "askuserquestion": "askuser"}

_RULE = re.compile(r"([\w*.-]+)\s*(?:\((.*)\))?", re.DOTALL)


def split_rules(text: str) -> list[str]:
    """Split at the commas and blanks that stand outside parentheses."""
    rules, depth = [""], 0
    for token in re.findall(r"\\.|\s*\(|.", text, re.DOTALL):
        depth += (token.lstrip() == "(") - (token == ")")
        if depth == 0 and (token == "," or token.isspace()):
            rules.append("")
        else:
            rules[-1] += token
    return [rule for rule in rules if rule]


def _canonical(tool_name: str) -> str:
    return _OTHER_NAMES.get(tool_name.lower(), tool_name.lower())


class Matcher:
    """One rule, ready for use. Deny and ask rules match widely, and allow rules narrowly."""

    def __init__(self, rule: Rule, cwd: Path, root: Path) -> None:
        self.rule = rule
        self._pattern: CommandPattern | PathPattern | DomainPattern | None = None
        try:
            if not (found := _RULE.fullmatch(rule.text)):
                raise UsageError("write Tool or Tool(pattern), such as Bash(npm test *).")
            self._tool, self._specifier = _canonical(found[1]), (found[2] or "").strip()
            if self._specifier == "*":
                self._specifier = ""
            if self._specifier:
                self._read_specifier(found[1], cwd, root)
        except UsageError as error:
            where = f"The rule {rule.text} from {rule.source}"
            raise UsageError(f"{where} is not valid: {error}") from None
        is_allow = rule.behavior is PermissionBehavior.ALLOW
        self.restricts_paths = isinstance(self._pattern, PathPattern) and not is_allow

    def _read_specifier(self, name: str, cwd: Path, root: Path) -> None:
        tool, text = self._tool, self._specifier
        if tool in _SHELLS:
            self._pattern = CommandPattern(text, tool)
        elif tool in _READERS + _WRITERS:
            self._pattern = PathPattern(text, is_for_writes=tool in _WRITERS, cwd=cwd, root=root)
        elif tool == "webfetch":
            self._pattern = DomainPattern(text)
        elif tool not in _NOT_NARROWED:
            takers = ["Bash", "PowerShell", "Read", "Edit", "WebFetch"]
            hint = did_you_mean(name, takers) or f" Write just {name}."
            raise UsageError(f"only {', '.join(takers)} take a pattern.{hint}")

    def _names(self, tool_name: str, need: Need) -> bool:
        name = _canonical(tool_name)
        if self._tool.startswith("mcp__") and name.startswith(f"{self._tool}__"):
            return True
        if need.target and not need.line:  # `Edit` is any tool that edits, and `Read` likewise
            family = "edit" if need.target.is_written else "read"
            if self._tool == family:
                return True
        return fnmatchcase(name, self._tool)

    def restricts(self, tool_name: str, need: Need) -> bool:
        return self._pattern.restricts(need) if self._pattern else self._names(tool_name, need)

    def permits(self, tool_name: str, need: Need) -> bool:
        if self._pattern:
            return self._pattern.permits(need)
        if self._specifier or not self._names(tool_name, need):
            return False
        return need.line is not None or need.kind not in (*GUARDED, Kind.OUTSIDE_EDIT)
