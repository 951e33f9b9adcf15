"""Reading rules such as `Bash(git push *)`, and matching them against a call's needs."""

import fnmatch
import glob
import os
import re
import string
from collections.abc import Collection
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from buddy.core.errors import UsageError
from buddy.core.permission import PermissionBehavior, Rule
from buddy.core.sensitive import is_control_file, is_secret
from buddy.core.text import did_you_mean
from buddy.permissions.modes import Kind, Need

GUARDED = (Kind.SECRET_READ, Kind.GUARDED_EDIT)


def escape_command(command: str) -> str:
    return re.sub(r"[\\*()]", r"\\\g<0>", command)


def escape_path(path: str) -> str:
    return re.sub(r"[\\*?\[\]{}()]", r"\\\g<0>", path)


class CommandPattern:
    def __init__(self, text: str, shell: str) -> None:
        self.shell = shell
        text = re.sub(r":\*$", " *", text)
        self.is_chain = bool(re.search("[|;&<>]", text))
        self.literal = re.sub(r"\\([\\*()])", r"\1", text)
        # Each token is an escaped character, a run of blanks, or any other character.
        tokens = re.findall(r"\\[\\*()]|\s+|.", text)
        wild = "".join(
            "*" if token == "*" else " " if token.isspace() else glob.escape(token[-1])
            for token in tokens
        )
        self.is_exact = "*" not in tokens
        self._globs = {wild, wild.removesuffix(" *")}

    def _matches(self, *commands: str) -> bool:
        return any(fnmatch.fnmatchcase(text, wild) for text in commands for wild in self._globs)

    def restricts(self, need: Need) -> bool:
        # `git push` is as unwelcome through PowerShell, so the shell does not matter here.
        if need.line and self.is_chain and self._matches(" ".join(need.line.command.split())):
            return True
        part = need.part
        return part is not None and self._matches(part.text, *part.spellings, *part.loose_spellings)

    def permits(self, need: Need) -> bool:
        if not need.line or need.line.shell != self.shell:
            return False
        part = need.part
        if self.is_exact and self.literal in (need.line.command.strip(), part and part.text):
            return True
        if part is None or need.kind in GUARDED:
            return False
        return self._matches(part.text, *part.spellings)


class PathPattern:
    def __init__(self, text: str, *, is_for_writes: bool, cwd: Path, root: Path) -> None:
        if text.startswith("!"):
            raise UsageError("a pattern cannot be negated with `!`.")
        self.is_for_writes = is_for_writes
        self._cwd, self._root = cwd, root
        self._text = "~/" if text == "~" else text
        is_bare_name = "/" not in text.rstrip("/") and text.rstrip("/") not in ("", "~", ".", "..")
        self._is_anywhere = is_bare_name or text.startswith("**/")

    def _absolute(self, cwd: Path, *, through_links: bool) -> str:
        """The pattern as an absolute glob."""
        starts = {"//": Path("/"), "~/": Path.home(), "/": self._root, "": cwd}
        prefix = next(filter(self._text.startswith, starts))
        names = ["**"] * self._is_anywhere + self._text.removeprefix(prefix).split("/")
        plain = list(takewhile(lambda name: not re.search(r"[\\*?\[{]", name), names))
        # A link in the project is not the user's doing, so it must not widen an allow rule.
        resolve = os.path.realpath if through_links or prefix in ("//", "~/") else os.path.normpath
        folder = Path(resolve(starts[prefix].joinpath(*plain))).as_posix().rstrip("/")
        return "/".join([escape_path(folder), *filter(None, names[len(plain) :])])

    @cached_property
    def _permitting(self) -> re.Pattern[str]:
        return _compile({self._absolute(self._cwd, through_links=False)}, any_case=False)

    @cached_property
    def _restricting(self) -> re.Pattern[str]:
        """A team's `./.env` still means the root's when Buddy starts in a subfolder."""
        starts = [Path("/")] if self._is_anywhere else [self._cwd, self._root]
        spellings = {
            self._absolute(start, through_links=through_links)
            for start in starts
            for through_links in (False, True)
        }
        return _compile(spellings, any_case=True)

    def restricts(self, need: Need) -> bool:
        target = need.target
        if target is None or target.is_written != self.is_for_writes:
            return False
        return any(map(self._restricting.match, {target.given, target.real}))

    def permits(self, need: Need) -> bool:
        target = need.target
        if target is None or target.is_written != self.is_for_writes:
            return False
        if not self._permitting.match(target.real):
            return False
        return need.kind not in GUARDED or self._singles_out(target.real)

    def _singles_out(self, path: str) -> bool:
        """Whether its author had a guarded file in mind: `.env*` yes, `**` and `*.json` no."""
        spelled = self._absolute(self._cwd, through_links=False)
        bare = os.path.normpath(spelled.replace("*", "")).replace(os.sep, "/")
        is_exact = spelled.replace("\\", "") == path.replace("\\", "")
        return is_exact or is_secret(bare) or is_control_file(bare)


def _compile(globs: set[str], *, any_case: bool) -> re.Pattern[str]:
    from wcmatch import glob as wc

    flags = wc.GLOBSTAR | wc.DOTGLOB | wc.BRACE | wc.FORCEUNIX | (wc.IGNORECASE if any_case else 0)
    # As in .gitignore, a folder stands for all that is in it.
    folders = {pattern.removesuffix("/**") for pattern in globs}
    both = [*filter(None, folders), *(f"{name}/**" for name in folders)]
    return re.compile("|".join(wc.translate(both, flags=flags, limit=0)[0]))


class DomainPattern:
    def __init__(self, text: str) -> None:
        if not (
            found := re.fullmatch(
                r"domain:\s*([a-z\d_.*-]+|[a-f\d]*:[a-f\d]*:[a-f\d:.]*)", text.lower()
            )
        ):
            raise UsageError("write it as WebFetch(domain:example.com), in ASCII and with no port.")
        self._domain = found[1].rstrip(".")

    def restricts(self, need: Need) -> bool:
        return self.permits(need) or fnmatch.fnmatchcase(need.host, f"*.{self._domain}")

    def permits(self, need: Need) -> bool:
        return bool(need.host) and fnmatch.fnmatchcase(need.host, self._domain)


_SHELLS = ("bash", "powershell")
_READERS = ("read", "grep", "glob", "ls", "notebookread")
_WRITERS = ("edit", "write", "multiedit", "notebookedit")
# Claude Code narrows these by a name, which Buddy's calls do not declare.
_NOT_NARROWED = ("agent", "skill", "slashcommand", "websearch")
_OTHER_NAMES = {"task": "agent", "killbash": "killshell", "askuserquestion": "askuser"}

_RULE = re.compile(r"([\w*.-]+)\s*(?:\((.*)\))?", re.DOTALL)
_PLAINLY_A_RULE = re.compile(r"[A-Z]|mcp__|\w+\s*\(")


def split_rules(text: str) -> list[str]:
    """Split at commas, and at blanks between what are plainly rules.

    A command such as `git *` stays whole, to be refused: split, its `*` would name every tool.
    """
    rules = []
    for item in _split_outside_parentheses(text, ","):
        words = _split_outside_parentheses(item, string.whitespace)
        rules += words if all(map(_PLAINLY_A_RULE.match, words)) else [item]
    return rules


def _split_outside_parentheses(text: str, separators: str) -> list[str]:
    pieces, depth = [""], 0
    for token in re.findall(r"\\.|\s*\(|.", text, re.DOTALL):
        depth += (token.lstrip() == "(") - (token == ")")
        if depth == 0 and token in separators:
            pieces.append("")
        else:
            pieces[-1] += token
    return [piece.strip() for piece in pieces if piece.strip()]


def _canonical(tool_name: str) -> str:
    return _OTHER_NAMES.get(tool_name.lower(), tool_name.lower())


class Matcher:
    """One rule, ready for use. Deny and ask rules match widely, and allow rules narrowly."""

    def __init__(self, rule: Rule, cwd: Path, root: Path) -> None:
        self.rule = rule
        self._pattern: CommandPattern | PathPattern | DomainPattern | None = None
        try:
            if not (found := _RULE.fullmatch(rule.text)):
                raise UsageError(
                    "write Tool or Tool(pattern), such as Bash(npm test *), with commas between."
                )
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

    def likely_mistake(self, tool_names: Collection[str], root: Path) -> str:
        """Why this valid rule is unlikely to match what its author meant; "" if it seems fine."""
        if isinstance(self._pattern, PathPattern):
            top = re.match(r"/([^/]+)/", self._specifier)
            if top and os.path.isdir(top[0]) and not os.path.lexists(root / top[1]):
                return "starts at the project's root. An absolute path starts with //."
        # An allow rule that names nothing shows itself, as a question.
        elif self.rule.behavior is not PermissionBehavior.ALLOW and not self._specifier:
            known = [*map(_canonical, tool_names), *_READERS, *_WRITERS, *_NOT_NARROWED]
            if not self._tool.startswith("mcp__") and not fnmatch.filter(known, self._tool):
                hint = did_you_mean(self._tool, tool_names)
                return f"names no tool.{hint or f' For a command, write Bash({self._tool} *).'}"
        return ""

    def _names(self, tool_name: str, need: Need) -> bool:
        name = _canonical(tool_name)
        if self._tool.startswith("mcp__") and name.startswith(f"{self._tool}__"):
            return True
        if need.target and not need.line:  # `Edit` is any tool that edits, and `Read` likewise
            family = "edit" if need.target.is_written else "read"
            if self._tool == family:
                return True
        return fnmatch.fnmatchcase(name, self._tool)

    def restricts(self, tool_name: str, need: Need) -> bool:
        return self._pattern.restricts(need) if self._pattern else self._names(tool_name, need)

    def permits(self, tool_name: str, need: Need) -> bool:
        if self._pattern:
            return self._pattern.permits(need)
        if self._specifier or not self._names(tool_name, need):
            return False
        return need.line is not None or need.kind not in (*GUARDED, Kind.OUTSIDE_EDIT)
