"""Rules that outlast a conversation: "always in this project", and taking a rule back."""

from pathlib import Path

from buddy.config.edit import editing_user_config
from buddy.config.home import CONFIG_NAME
from buddy.config.project_record import editing_record, read_record, record_path
from buddy.core.errors import UsageError
from buddy.core.permission import PermissionBehavior, Rule


def saved_rules(home: Path, root: Path) -> list[Rule]:
    return [_rule(home, root, text) for text in read_record(home, root).allow]


def save_rule(home: Path, root: Path, text: str) -> Rule:
    with editing_record(home, root) as record:
        if text not in record.allow:
            record.allow.append(text)
    return _rule(home, root, text)


def remove_rule(home: Path, root: Path, rule: Rule) -> None:
    """Buddy edits only its own files, never one in the project."""
    if rule.source == str(record_path(home, root)):
        with editing_record(home, root) as record:
            _remove(rule, record.allow)
    elif rule.source == str(home / CONFIG_NAME):
        with editing_user_config(home) as document:
            _remove(rule, document.get("permissions", {}).get(rule.behavior, []))
    else:
        raise UsageError(f"{rule.text} comes from {rule.source}. Remove it there.")


def _remove(rule: Rule, texts: list[str]) -> None:
    matching = [text for text in texts if text.strip() == rule.text]
    if not matching:
        raise UsageError(f"{rule.text} is no entry of its own in {rule.source}. Edit that file.")
    for text in matching:
        texts.remove(text)


def _rule(home: Path, root: Path, text: str) -> Rule:
    return Rule(PermissionBehavior.ALLOW, text, str(record_path(home, root)))
