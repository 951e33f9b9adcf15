"""Walking a script to list every call and redirect that it could make, following `cd`."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tree_sitter import Node

from buddy.permissions.shell.syntax import REDIRECTS, Statement, parse, statements, text_of
from buddy.permissions.shell.terms import Call, Doubt, NotUnderstoodError, Step, Touch, Word
from buddy.permissions.shell.words import Scope, expand

MOST_SCOPES = 8
MOST_LOOP_TURNS = 200

_SUBSHELLS = ("subshell", "command_substitution", "process_substitution")
_BLOCKS = ("compound_statement", "do_group", "elif_clause", "else_clause")
_CALLS = ("command", "declaration_command", "unset_command", "test_command", "variable_assignment")
_PIPES = ("|", "|&")
_UNKNOWN = Word("", is_known=False)

Scopes = set[Scope]


def steps_of(script: str, cwd: Path | None) -> list[Step]:
    root, misread = parse(script)
    walk = _Walk()
    if misread is not None:
        walk.steps.append(Doubt(misread))
    try:
        walk.sequence(root, {Scope(cwd)})
    except RecursionError:
        walk.steps.append(Doubt(script))
    return walk.steps


class _Walk:
    """Nobody knows which commands will fail, so it carries every state that the shell may be in."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._turns_left = MOST_LOOP_TURNS

    def sequence(self, parent: Node, scopes: Scopes) -> Scopes:
        passed, failed = scopes, set[Scope]()
        at_start, before = scopes, ";"  # of the `a && b || c` list, and the last operator
        source: Call | None = None
        for statement in statements(parent):
            if before not in _PIPES:
                here = {"&&": passed, "||": failed}.get(before, passed | failed) or passed | failed
                here = here if len(here) <= MOST_SCOPES else {Scope(None)}
                at_start = here if before in (";", "&") else at_start
                passed, failed = (
                    (passed if before == "||" else set()),
                    (failed if before == "&&" else set()),
                )
            now_passed, now_failed = self._statement(statement, here, source)
            is_piped = statement.operator in _PIPES
            if is_piped or before in _PIPES:
                now_passed = now_failed = here  # each side of a pipe is a shell of its own
            passed, failed, before = passed | now_passed, failed | now_failed, statement.operator
            if before == "&":
                passed, failed = at_start, set()
            source = self._source(statement, here) if is_piped else None
        return passed | failed

    def _source(self, statement: Statement, scopes: Scopes) -> Call:
        """The call whose output a pipe carries, or an empty one if that is not a single call."""
        last = self.steps[-1] if self.steps else None
        is_single = statement.node is not None and statement.node.type == "command"
        if is_single and len(scopes) == 1 and isinstance(last, Call):
            return last
        return Call("", (), None)

    def _statement(
        self, statement: Statement, scopes: Scopes, source: Call | None
    ) -> tuple[Scopes, Scopes]:
        """The states after it passes, and after it fails."""
        node = statement.node
        strays = [
            word for redirect in statement.redirects for word in self._redirect(redirect, scopes)
        ]
        if node is not None and node.type in _CALLS:
            calls = {scope: self._call(node, strays, statement, scope) for scope in scopes}
            is_fed = not any(text_of(each).startswith(("<", "0<")) for each in statement.redirects)
            self.steps += [
                replace(call, piped_from=source if is_fed else None) for call in calls.values()
            ]
            outcomes = [self._outcome(node, call, scope) for scope, call in calls.items()]
            return {new for new, _ in outcomes}, {old for _, old in outcomes if old}
        self.steps += [Doubt(text_of(word)) for word in strays]
        after = self._compound(node, scopes) if node else scopes
        return after, after

    def _compound(self, node: Node, scopes: Scopes) -> Scopes:
        if node.type in _SUBSHELLS:
            self.sequence(node, scopes)
            return scopes
        if node.type in _BLOCKS and not text_of(node).startswith("(("):
            return self.sequence(node, scopes)
        if node.type == "for_statement" and node.children[0].type == "for":
            return self._loop(node, scopes)
        if node.type not in ("if_statement", "negated_command"):
            self.steps.append(Doubt(text_of(node)))
        return self._branches(node, scopes)

    def _branches(self, node: Node, scopes: Scopes) -> Scopes:
        """Any of its statements may or may not run."""
        for statement in statements(node):
            passed, failed = self._statement(statement, scopes, None)
            scopes = scopes | passed | failed
            scopes = scopes if len(scopes) <= MOST_SCOPES else {Scope(None)}
        return scopes

    def _loop(self, node: Node, scopes: Scopes) -> Scopes:
        variable, body = node.named_children[0], node.named_children[-1]
        name, after = text_of(variable), set[Scope]()
        for scope in scopes:
            values = self._words(node.children_by_field_name("value"), scope) or [_UNKNOWN]
            self.steps.append(Call(f"{name}=", (Word(f"{name}="),), scope.cwd))
            self._turns_left -= len(values)
            turn = {scope}
            for value in values if self._turns_left >= 0 else [_UNKNOWN]:
                before, turn = (
                    turn,
                    self.sequence(body, {each.setting(name, value) for each in turn}),
                )
                is_counted = value.is_known or turn == {
                    each.setting(name, value) for each in before
                }
                if not is_counted and {each.cwd for each in turn} != {each.cwd for each in before}:
                    self.steps.append(Doubt(text_of(node)))
            after |= turn
        return after

    def _redirect(self, node: Node, scopes: Scopes) -> list[Node]:
        """Returns the arguments that the tree took for part of the redirect."""
        if node.type == "heredoc_redirect":
            return node.children_by_field_name("argument")
        operator = next((child.type for child in node.children if not child.is_named), "")
        words = _grouped(c for c in node.named_children if c.type != "file_descriptor")
        target = words.pop(0) if words and not operator.endswith("-") else []
        for scope in scopes:
            for word in self._words(target, scope):
                is_copy = operator == ">&" and re.fullmatch(r"[1-9]|-", word.text)
                if operator != "<<<" and not is_copy:
                    self.steps.append(
                        Touch("reads" if "<" in operator else "writes", word, scope.cwd)
                    )
        # Through /dev/stdout, a file opened as `1<file` could be written.
        if re.match(r"\d+<|<&", text_of(node)):
            self.steps.append(Doubt(text_of(node)))
        return [piece for word in words for piece in word]

    def _call(self, node: Node, strays: list[Node], statement: Statement, scope: Scope) -> Call:
        nodes = [*_arguments(node), *strays]
        text = " ".join("".join(map(text_of, word)) for word in _grouped(nodes))
        here = [each for each in statement.redirects if each.type != "file_redirect"]
        here_text = "\n".join(
            text_of(child)
            for each in here
            for child in each.named_children
            if each.type == "herestring_redirect" or child.type == "heredoc_body"
        )
        return Call(text, tuple(self._words(nodes, scope)), scope.cwd, here_text=here_text)

    def _words(self, nodes: Sequence[Node], scope: Scope) -> list[Word]:
        words: list[Word] = []
        for group in _grouped(nodes):
            for substitution in _substitutions(group):
                self.sequence(substitution, {scope})
            try:
                words += _expand_argument(group, scope)
            except NotUnderstoodError as error:
                self.steps.append(Doubt(str(error)))
                words.append(Word("".join(map(text_of, group)), is_known=False))
        return words

    def _outcome(self, node: Node, call: Call, scope: Scope) -> tuple[Scope, Scope | None]:
        """The state after a call passes, and after it fails, if it can."""
        if not call.words:
            return scope, scope
        program, *arguments = call.words
        if node.type == "variable_assignment":
            name, _, value = program.text.partition("=")
            after = scope.setting(
                name.rstrip("+"), Word(value, program.is_known and "+" not in name)
            )
            return after, after
        if program.text not in ("cd", "pushd", "popd"):
            return scope, scope
        if (
            scope.cwd is None
            or len(arguments) != 1
            or not arguments[0].is_known
            or arguments[0].text.startswith("-")
        ):
            return replace(scope, cwd=None), scope
        folder = Path(os.path.normpath(scope.cwd / arguments[0].text))
        is_sure = os.path.isdir(folder) and os.access(folder, os.X_OK)  # noqa: PTH112
        return replace(scope, cwd=folder), None if is_sure else scope


def _arguments(node: Node) -> Iterator[Node]:
    if node.type == "variable_assignment":
        yield node
        return
    for child in node.children:
        if child.type.endswith("ary_expression"):
            yield from _arguments(child)
        elif child.type not in REDIRECTS:
            yield child


def _expand_argument(group: list[Node], scope: Scope) -> list[Word]:
    first = group[0]
    if first.type in ("[", "]", "[[", "]]", "export", "unset", "variable_name") and len(group) == 1:
        return [Word(text_of(first))]
    if first.type != "variable_assignment":
        return expand(group, scope)
    name, sign, *value = first.children
    if name.type != "variable_name":
        raise NotUnderstoodError(text_of(first))
    (word,) = expand([*value, *group[1:]], scope, is_value=True)
    return [replace(word, text=text_of(name) + text_of(sign) + word.text)]


def _grouped(nodes: Iterable[Node]) -> list[list[Node]]:
    """Nodes that touch are one word to bash, though the tree may keep them apart."""
    groups: list[list[Node]] = []
    for node in nodes:
        if groups and groups[-1][-1].end_byte == node.start_byte:
            groups[-1].append(node)
        else:
            groups.append([node])
    return groups


def _substitutions(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        if node.type in _SUBSHELLS:
            yield node
        else:
            yield from _substitutions(node.children)
