"""Turning a command line into needs: one for each program, and one for each path it touches."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from buddy.core.access import RunCommand
from buddy.core.permission import Mode
from buddy.permissions.modes import Kind
from buddy.permissions.need import Need, Part, Target
from buddy.permissions.policy import Policy
from buddy.permissions.sensitive import is_secret
from buddy.permissions.shell.effects import effect_of
from buddy.permissions.shell.guesses import rough_steps
from buddy.permissions.shell.script import steps_of
from buddy.permissions.shell.terms import Call, Doubt, Step, Touch
from buddy.permissions.sweep import Sweep, TooLargeError

_NOT_FILES = ("/dev/null", "/dev/stdout", "/dev/stderr")
_NOT_READ_FILES = ("-", "/dev/stdin")


def command_needs(policy: Policy, line: RunCommand) -> list[Need]:
    if line.shell == "powershell":
        needs = list(_powershell_needs(policy, line))
    else:
        needs = list(_script_needs(policy, line.command, line.cwd))
    # Even an empty line has a need, for the rules that name the whole tool.
    return [replace(need, line=line) for need in needs or [Need(Kind.READ)]]


def _powershell_needs(policy: Policy, line: RunCommand) -> Iterator[Need]:
    text = line.command.strip()
    is_one_command = not re.search(r"[;|&<>(){}$`@\r\n]", text)
    part = Part(text) if is_one_command else None
    yield Need(Kind.CHANGE, "A PowerShell command may change things.", part=part)
    yield from _for_rules_only(_needs(policy, rough_steps(text.replace("\\", "/"), line.cwd)))


def _script_needs(policy: Policy, script: str, cwd: Path | None) -> Iterator[Need]:
    steps = steps_of(script, cwd)
    yield from _needs(policy, steps)
    if any(isinstance(step, Doubt) for step in steps):
        yield from _for_rules_only(_needs(policy, rough_steps(script, cwd)))


def _for_rules_only(needs: Iterable[Need]) -> Iterator[Need]:
    return (replace(need, kind=Kind.NOTHING) for need in needs)


def _needs(policy: Policy, steps: Iterable[Step]) -> Iterator[Need]:
    for step in dict.fromkeys(steps):
        match step:
            case Doubt(text):
                yield Need(
                    Kind.CHANGE, f"{Part(text).quoted} is not understood, and may change things."
                )
            case Touch():
                yield from _path_needs(policy, step)
            case Call():
                effect = effect_of(step)
                part = Part(step.text, effect.spellings, effect.disguises)
                yield Need(effect.kind, f"{part.quoted} {effect.why or 'only reads'}.", part=part)
                for touch in effect.touches:
                    yield from (replace(need, part=part) for need in _path_needs(policy, touch))
                for script in effect.scripts:
                    yield from _for_rules_only(_script_needs(policy, script, step.cwd))


def _path_needs(policy: Policy, touch: Touch) -> Iterator[Need]:
    word, is_written = touch.word, touch.how in ("writes", "alters")
    is_guess = touch.how in ("names", "alters")
    if word.text in _NOT_FILES or (word.text in _NOT_READ_FILES and not is_written):
        return
    if is_guess and not policy.restricts_paths:
        return
    path = (touch.cwd or policy.cwd) / word.text
    target = Target.at(path, is_written=is_written)
    need = policy.need_of(target, names_only=touch.how == "lists")
    if is_guess:
        yield replace(need, kind=Kind.NOTHING)
    elif word.is_known and (touch.cwd or Path(word.text).is_absolute()):
        yield need
    else:
        kind, verb = (Kind.CHANGE, "change") if is_written else (Kind.OUTSIDE_READ, "read")
        yield Need(kind, f"It would {verb} {Part(word.text).quoted}, which could be any file.")
        yield replace(need, kind=Kind.NOTHING)
    if word.sweep and touch.how != "lists":
        is_free = policy.mode is Mode.BYPASS or (policy.mode is Mode.AUTO and policy.sandboxed)
        if policy.restricts_paths or not is_free:
            reached = _reached(policy, word.sweep, target)
            yield from _for_rules_only(reached) if is_guess else reached


def _reached(policy: Policy, sweep: Sweep, top: Target) -> Iterator[Need]:
    """The files under a folder that would ask, or that a rule covers, if they were named."""
    has_rules, home = policy.restricts_paths, policy.home and policy.home.as_posix()

    def is_notable(path: str) -> bool:
        if is_secret(path) or (home and path.startswith(home)):
            return True
        return has_rules and policy.is_restricted(Target(path, path, top.is_written))

    try:
        for path in sweep.find(top.real.rstrip("/") or "/.", is_notable):
            need = policy.need_of(Target.at(Path(path), is_written=top.is_written))
            advice = " The Grep tool skips such files." if need.kind is Kind.SECRET_READ else ""
            yield replace(need, reason=need.reason + advice)
    except TooLargeError:
        yield Need(Kind.OUTSIDE_READ, f"{policy.describe(top)} is too large to check for secrets.")
