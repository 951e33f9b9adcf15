"""What checking a change adds to an Edit of a 2,000-line Python file."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count

from measuring import Row, seconds
from ruff import find_ruff_bin
from ty import find_ty_bin

from buddy import Edit, ToolContext, Write
from buddy.config.settings import LanguageServer
from buddy.host.language_servers import LanguageServers

CODE = "".join(f"def f{n}(x: int) -> int:\n    return x + {n}\n\n\n" for n in range(500))
RUNS = 11


def measure() -> Iterator[Row]:
    plain, numbers = ToolContext.at("."), count()
    with asyncio.Runner() as runner:

        def edit(context: ToolContext, name: str, new: str = "{}") -> float:
            """Milliseconds: the median of several, after one that warms a server up."""
            times = []
            for _ in range(RUNS + 1):
                runner.run(Write().call(context, name, f"{CODE}value = ...\n"))
                change = Edit().call(context, name, "...", new.format(next(numbers)))
                times.append(seconds(partial(runner.run, change)))
            return sorted(times[1:])[RUNS // 2] * 1000

        unchecked = edit(plain, "a.txt")
        against = f"as a .txt file: {unchecked:.1f} ms"
        parse = min(seconds(partial(compile, CODE, "a.py", "exec")) for _ in range(RUNS)) * 1000
        for name, new, parses in (
            ("An edit", "{}", 1),
            ("An edit that breaks the syntax", "({}", 2),
        ):
            took = edit(plain, "a.py", new)
            ours = f"{took:.1f} ms; one parse takes {parse:.1f} ms"
            yield Row(
                f"{name}, parses added",
                ours,
                against,
                (took - unchecked) / parse,
                parses + 0.5,
                "×",
            )
        for program, command in (("ruff", find_ruff_bin()), ("ty", find_ty_bin())):
            server = LanguageServer(program, command, (".py",), ("server",))
            servers = LanguageServers([server], plain.cwd, plain.shell)
            took = edit(replace(plain, language_servers=servers), "a.py", "undefined_{}")
            runner.run(servers.aclose())
            name = f"An edit with a new error, time added by a warm `{program} server`"
            yield Row(name, f"{took:.1f} ms", against, took - unchecked, 1000, " ms")
        runner.run(plain.shell.aclose())
