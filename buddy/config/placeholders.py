"""Putting arguments into the text of a command or a skill."""

import re

# `$1` is a placeholder; the prices `$10` and `$1.50` are not.
_PLACEHOLDER = re.compile(r"\$ARGUMENTS(?:\[(\d{1,2})\]|\b)|\$([1-9])(?![.,]?\d)", re.ASCII)
# Not shlex, which refuses "don't" and eats the backslashes of a Windows path.
_WORD = re.compile(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")


def fill(template: str, arguments: str, *, numbered: bool = True) -> str:
    """Arguments that find no place are added at the end, so none is lost."""
    arguments = arguments.strip()
    words = ["".join(groups) for groups in _WORD.findall(arguments)]
    unplaced = set(range(len(words)))

    def replace(match: re.Match[str]) -> str:
        from_zero, from_one = match.groups()
        if not from_zero and not from_one:
            unplaced.clear()
            return arguments
        index = int(from_zero) if from_zero else int(from_one) - 1
        if index >= len(words) or (from_one and not numbered):
            return match[0]
        unplaced.discard(index)
        return words[index]

    text = _PLACEHOLDER.sub(replace, template)
    return f"{text}\n\nARGUMENTS: {arguments}" if unplaced else text
