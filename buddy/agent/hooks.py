"""The user's hooks: commands that get an event as JSON, and may block it or add to it."""

import json
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from buddy.config.settings import Hook, HookEvent
from buddy.config.storage import project_root
from buddy.core.events import Emit, Notice
from buddy.core.permission import Mode, PermissionBehavior, PermissionDecision
from buddy.core.text import cut_end, cut_middle, sendable
from buddy.host.process import Process, Program, child_environment

log = logging.getLogger(__name__)

BLOCKING_STATUS = 2
CLAUDES_NAMES = {"BashInput": "Bash"}
MAX_OUTPUT_BYTES = 5_000_000  # `updatedInput` may hold a whole file
MAX_TEXT_CHARS = 10_000
MAX_NOTICE_CHARS = 500

# The field that a matcher is compared with. For other events it is ignored.
MATCHED_FIELD = {
    "PreToolUse": "tool_name",
    "PostToolUse": "tool_name",
    "SessionStart": "source",
    "SessionEnd": "reason",
}
STDOUT_IS_CONTEXT = ("SessionStart", "UserPromptSubmit")
CANNOT_BLOCK = ("SessionStart", "SessionEnd")
# JSON with none of these is plain output, not an answer.
ANSWER_KEYS = {"continue", "decision", "hookSpecificOutput", "suppressOutput", "systemMessage"}
NO_REASON = "A hook blocked this, and gave no reason."


@dataclass(frozen=True)
class HookOutcome:
    """What the hooks of one event answered."""

    blocked: str | None = None  # the reason; a `permissionDecision` of "deny" lands here too
    context: str = ""  # for the model
    decision: PermissionDecision | None = None  # allow or ask
    updated_input: dict[str, Any] | None = None
    stop: str | None = None  # the reason to end the whole request

    def merge(self, later: "HookOutcome") -> "HookOutcome":
        asks = self.decision and self.decision.behavior is PermissionBehavior.ASK
        return HookOutcome(
            "\n".join(filter(None, (self.blocked, later.blocked))) or None,
            "\n".join(filter(None, (self.context, later.context))),
            self.decision if asks else later.decision or self.decision,
            self.updated_input if later.updated_input is None else later.updated_input,
            self.stop or later.stop,
        )


class _HookFailure(Exception):
    """A hook that broke. The user is told, and the work goes on as if it were not there."""


class Hooks:
    def __init__(
        self,
        hooks: Sequence[Hook],
        *,
        cwd: Path,
        hidden_env: Collection[str],
        session_id: str,
        transcript_path: Path | None,
    ) -> None:
        self._hooks = hooks
        self._cwd = cwd
        self._hidden_env = hidden_env
        self._session = {
            "session_id": session_id,
            "transcript_path": str(transcript_path or ""),
            "cwd": str(cwd),
        }

    def has(self, event: HookEvent, tool_name: str = "") -> bool:
        return bool(self._matching(event, tool_name))

    async def run(self, event: HookEvent, mode: Mode, emit: Emit, **fields: Any) -> HookOutcome:
        """Run an event's hooks in order, so that a formatter is done before a linter looks."""
        outcome = HookOutcome()
        mode_name = "bypassPermissions" if mode is Mode.BYPASS else mode.value
        payload = {**self._session, "permission_mode": mode_name, "hook_event_name": event}
        for hook in self._matching(event, fields.get(MATCHED_FIELD.get(event, ""), "")):
            try:
                status, stdout, stderr = await self._execute(
                    hook, payload | _as_seen_by(hook, fields)
                )
                outcome = outcome.merge(_interpret(event, status, stdout, stderr, emit))
            except _HookFailure as failure:
                text = f"The {event} hook `{cut_end(hook.command, 60)}` {failure}"
                emit(Notice(cut_end(text, MAX_NOTICE_CHARS), "warning"))
            if outcome.updated_input is not None:
                fields["tool_input"] = outcome.updated_input
        if outcome.blocked and event in CANNOT_BLOCK:
            emit(Notice(cut_end(f"{event} hook: {outcome.blocked}", MAX_NOTICE_CHARS), "warning"))
            return replace(outcome, blocked=None)
        return outcome

    def _matching(self, event: HookEvent, subject: str) -> list[Hook]:
        names = (subject, CLAUDES_NAMES.get(subject, subject))
        return [
            hook
            for hook in self._hooks
            if hook.event == event
            and (not subject or any(_matches(hook.matcher, n) for n in names))
        ]

    async def _execute(self, hook: Hook, payload: Mapping[str, Any]) -> tuple[int, str, str]:
        root = str(project_root(self._cwd))
        env = child_environment(self._cwd, self._hidden_env)
        env |= {"CLAUDE_PROJECT_DIR": root, "BUDDY_PROJECT_DIR": root, "PWD": str(self._cwd)}
        text = json.dumps(payload, ensure_ascii=False, default=str) + "\n"
        stdin = text.encode("utf-8", "backslashreplace")  # which is JSON's own spelling
        stdout, stderr = _Capture(), _Capture()
        try:
            program = Program(("bash", "-c", hook.command), self._cwd, env)
            process = await Process.start(program, stdin, stdout.add, stderr.add)
        except (OSError, ValueError) as error:
            raise _HookFailure(f"could not be started: {error}.") from error
        status = None
        try:
            status = await process.wait(hook.timeout)
        finally:
            if status is None:
                await process.stop()
            process.release()
        log.debug(
            "%s hook %r: status %s, stdout %.2000r, stderr %.2000r",
            *(hook.event, hook.command, status, stdout.text, stderr.text),
        )
        if status is None:
            raise _HookFailure(
                f"was killed after {hook.timeout:g} s. Its `timeout` sets the limit."
            )
        return status, stdout.text, stderr.text


class _Capture(bytearray):
    def add(self, data: bytes) -> None:
        self.extend(data[: MAX_OUTPUT_BYTES - len(self)])

    @property
    def text(self) -> str:
        return self.decode("utf-8-sig", "surrogateescape").strip()


def _as_seen_by(hook: Hook, fields: dict[str, Any]) -> dict[str, Any]:
    """Typing is running a command, so a hook that guards Bash gets it as a call of Bash."""
    is_typing = fields.get("tool_name") == "BashInput" and _matches(hook.matcher, "Bash")
    return fields | {"tool_name": "Bash"} if is_typing else fields


def _matches(matcher: str, subject: str) -> bool:
    """Match a regular expression, or a list of whole names: `Bash` is not BashOutput."""
    if matcher.strip() in ("", "*"):
        return True
    if re.fullmatch(r"[\w\s|,-]+", matcher):
        return subject.lower() in re.findall(r"[\w-]+", matcher.lower())
    try:
        return re.search(matcher, subject) is not None
    except re.error:
        return True  # a guard with a slip in its matcher must not fall silent


def _interpret(event: HookEvent, status: int, stdout: str, stderr: str, emit: Emit) -> HookOutcome:
    if status == BLOCKING_STATUS:
        return HookOutcome(blocked=_text(stderr) or NO_REASON)
    if status:
        raise _HookFailure(f"failed with exit status {status}. {stderr or stdout}".strip())
    try:
        answer = json.loads(stdout)
    except (ValueError, RecursionError) as error:
        if stdout.startswith("{") and event not in STDOUT_IS_CONTEXT:
            raise _HookFailure(f"printed JSON that is not valid: {error}.") from error
        answer = None
    if not isinstance(answer, dict) or not answer.keys() & ANSWER_KEYS:
        is_context = event in STDOUT_IS_CONTEXT and answer != {}
        return HookOutcome(context=_text(stdout) if is_context else "")
    if message := _text(answer.get("systemMessage")):
        emit(Notice(message))
    return _from_answer(event, answer)


def _from_answer(event: HookEvent, answer: dict[str, Any]) -> HookOutcome:
    specific = answer.get("hookSpecificOutput") or {}
    if not isinstance(specific, dict) or not isinstance(specific.get("updatedInput") or {}, dict):
        raise _HookFailure("must give `hookSpecificOutput` and `updatedInput` as objects.")
    verdict = _text(specific.get("permissionDecision") or answer.get("decision")).lower()
    reason = _text(specific.get("permissionDecisionReason") or answer.get("reason"))
    outcome = HookOutcome(context=_text(specific.get("additionalContext")))
    if answer.get("continue") is False:
        outcome = replace(outcome, stop=_text(answer.get("stopReason")) or "A hook asked to stop.")
    if verdict in ("block", "deny"):
        return replace(outcome, blocked=reason or NO_REASON)
    if verdict not in ("", "allow", "approve", "ask"):
        raise _HookFailure(
            f"gave the decision {verdict!r}, which is not allow, ask, deny or block."
        )
    if event != "PreToolUse":
        return outcome
    behavior = PermissionBehavior.ASK if verdict == "ask" else PermissionBehavior.ALLOW
    decision = PermissionDecision(behavior, reason) if verdict else None
    return replace(outcome, decision=decision, updated_input=specific.get("updatedInput") or None)


def _text(value: object) -> str:
    return sendable(cut_middle(str(value or ""), MAX_TEXT_CHARS))
