"""The line under the input: mode, model, context, cost and jobs."""

from rich.text import Text

from buddy.agent.runtime import Runtime
from buddy.agent.tokens import tokens_in_use
from buddy.core.permission import Mode
from buddy.core.text import counted
from buddy.ui.render.rows import literal

MODE_STYLES = {
    Mode.BYPASS: "bold red",
    Mode.AUTO: "green",
    Mode.ACCEPT_EDITS: "magenta",
    Mode.PLAN: "cyan",
}
SHORT_NAME = 12


def money(usd: float | None) -> str:
    return "unknown" if usd is None else f"${usd:.2f}" if usd >= 0.1 else f"${usd:.4f}"


def status_line(runtime: Runtime, width: int) -> Text:
    """In a narrow window the words go first, then the start of the model's name, then the cost."""
    mode, name, window = runtime.policy.mode, runtime.model.name, runtime.model.context_window
    tokens, usd = tokens_in_use(runtime), runtime.conversation.usage.cost_usd
    share = f"{tokens / window:.0%}" if window else f"{tokens / 1000:.1f}k"
    cost = money(usd) if usd else ""
    jobs = counted(count, "job") if (count := runtime.shell.running_jobs) else ""
    short_name = name if len(name) <= SHORT_NAME else f"…{name[1 - SHORT_NAME :]}"
    for head, *details in (
        (f"{mode} mode", name, f"{share} context", "cost unknown" if usd is None else cost, jobs),
        (mode, name, share, cost, jobs),
        (mode, short_name, share, cost, jobs),
        (mode, short_name, share, jobs),
    ):
        tail = literal("".join(f" · {detail}" for detail in details if detail), "dim")
        line = Text.assemble((f"  {head}", MODE_STYLES.get(mode, "")), tail)
        if line.cell_len < width:
            break
    line.truncate(width - 1, overflow="ellipsis")
    return line
