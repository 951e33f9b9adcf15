"""The line under the input: mode, model, context, cost and jobs."""

from rich.text import Text

from buddy.agent.runtime import Runtime
from buddy.core.permission import Mode
from buddy.core.text import counted
from buddy.ui.render.rows import literal

MODE_STYLES = {
    Mode.BYPASS: "bold red",
    Mode.AUTO: "green",
    Mode.ACCEPT_EDITS: "magenta",
    Mode.PLAN: "cyan",
}
SHORTEST_MODEL_NAME = 10


def money(usd: float | None) -> str:
    return "unknown" if usd is None else f"${usd:.2f}" if usd >= 0.1 else f"${usd:.4f}"


def status_line(runtime: Runtime, tokens: int, width: int) -> Text:
    """In a narrow window the words go first, then the start of the model's name."""
    mode, window, jobs = (
        runtime.policy.mode,
        runtime.model.context_window,
        runtime.shell.running_jobs,
    )
    usage = runtime.conversation.usage
    share = f"{tokens / window:.0%}" if window else f"{tokens / 1000:.1f}k"
    extras = [money(usage.cost_usd)] if usage.cost_usd else []
    extras += [counted(jobs, "job")] if jobs else []
    unknown = ["cost unknown"] if usage.cost_usd is None else []
    head, name = f"  {mode} mode", runtime.model.name
    tail = " · ".join(["", f"{share} context", *unknown, *extras])
    if len(f"{head} · {name}{tail}") >= width:
        head, tail = f"  {mode}", " · ".join(["", share, *extras])
    room = max(width - len(f"{head} · {tail}") - 1, SHORTEST_MODEL_NAME)
    name = name if len(name) <= room else f"…{name[1 - room :]}"
    line = Text.assemble((head, MODE_STYLES.get(mode, "")), literal(f" · {name}{tail}", "dim"))
    line.truncate(width - 1, overflow="ellipsis")
    return line
