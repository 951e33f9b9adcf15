"""The allow rules that an answer leaves behind, for the conversation or the project."""

import json
from collections.abc import Sequence
from typing import Literal

from buddy.agent.runtime import Run, Runtime
from buddy.config.record import save_rule
from buddy.core.conversation import StateSet
from buddy.core.errors import BuddyError, UsageError
from buddy.core.permission import (
    ALLOW,
    THIS_CONVERSATION,
    Origin,
    Rule,
)

RULES_KEY = "allow_rules"  # in the conversation's state


def remember(texts: Sequence[str], scope: Literal["conversation", "project"], run: Run) -> None:
    """Add allow rules, and store them with the conversation or the project."""
    runtime = (run.parent or run).runtime
    home, root = runtime.settings.home, runtime.settings.root
    rules = [_conversation_rule(text) for text in texts]
    if scope == "project" and home:
        try:
            rules = [save_rule(home, root, text) for text in texts]
        except (BuddyError, OSError) as error:
            run.warn(f"{texts[0]} holds for this conversation only, as it was not saved: {error}")
    for rule in rules:
        runtime.policy.add(rule)
    store_conversation_rules(runtime)


def store_conversation_rules(runtime: Runtime) -> None:
    """Record the rules that were given in this conversation, if they have changed."""
    texts = [rule.text for rule in runtime.policy.rules if rule.origin is Origin.CONVERSATION]
    if json.dumps(texts) != runtime.conversation.state.get(RULES_KEY, "[]"):
        runtime.conversation.add(StateSet(RULES_KEY, json.dumps(texts)))


def restore_conversation_rules(runtime: Runtime) -> None:
    """Put a resumed conversation's rules back in force."""
    try:
        for text in json.loads(runtime.conversation.state.get(RULES_KEY, "[]")):
            runtime.policy.add(_conversation_rule(text))
    except (ValueError, TypeError, UsageError) as error:
        runtime.notices.append(f"Not all of this conversation's rules could be read: {error}")


def _conversation_rule(text: str) -> Rule:
    return Rule(ALLOW, text, THIS_CONVERSATION, Origin.CONVERSATION)
