"""Small repositories in the shapes of public ones: each file takes effect, or is named."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from buddy.ui.arguments import subcommand_parser
from support.headless import run_job
from support.mcp_server import COMMAND
from support.running import git
from support.scripted import call, calls
from support.settings import write

PYTHON = f"{shlex.quote(sys.executable)} -IS"


def hook(event, command, matcher="", **more):
    return {
        event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command, **more}]}]
    }


def settings(*hooks, **keys):
    return json.dumps({"hooks": {k: v for each in hooks for k, v in each.items()}, **keys})


BUN = {
    "CLAUDE.md": "Build with the debug script.",
    ".claude/settings.json": settings(
        hook("PreToolUse", f'{PYTHON} "$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.py', "Bash"),
        hook("PostToolUse", "echo formatted >> note.txt", "Write|Edit|MultiEdit"),
    ),
    ".claude/hooks/guard.py": """
import json, sys
if json.load(sys.stdin)["tool_input"]["command"].startswith("rustfmt"):
    denial = {"permissionDecision": "deny", "permissionDecisionReason": "Use cargo fmt."}
    print(json.dumps({"hookSpecificOutput": {"hookEventName": "PreToolUse", **denial}}))
""",
    ".claude/skills/loose.md": "Not in a folder.",
    ".claude/workflows/port.workflow.js": "",
}
SENTRY = {
    "AGENTS.md": "Never join across silos.",
    "CLAUDE.md": "@AGENTS.md",
    ".claude/settings.json": settings(
        permissions={
            "allow": ["Bash(touch:*)", "mcp__issues__echo", "Skill(team:commit)"],
            "additionalDirectories": ["../sibling"],
        },
        enableAllProjectMcpServers=True,
        includeCoAuthoredBy=False,
    ),
    ".mcp.json": json.dumps(
        {"mcpServers": {"issues": {"command": COMMAND[0], "args": COMMAND[1:]}}}
    ),
    ".claude/agents/team/locator.md": (
        "---\nname: locator\ndescription: Finds where code lives\ntools: Grep, Glob\n"
        "model: sonnet\n---\nYou only locate code."
    ),
}
STREAMLIT = {
    ".claude/settings.json": settings(
        hook(
            "Stop", """test -f checked || { touch checked; echo '{"reason": "Lint."}'; exit 2; }"""
        )
    ),
    ".claude/agents/AGENTS.md": "How we write subagents.",
    ".cursor/rules/overview.mdc": "---\ndescription:\nglobs:\nalwaysApply: true\n---\nTwo halves.",
    ".cursor/rules/proto.mdc": "---\nglobs: **/*.proto\nalwaysApply: false\n---\nKeep old fields.",
    ".cursor/hooks.json": '{"version": 1}',
    "proto/a.proto": "message A {}",
}
POSTHOG = {
    ".claude/settings.json": settings(
        hook("SessionStart", "bash bin/setup", "startup"), env={"REGION": "eu"}
    ),
    "bin/setup": """echo 'export STAGE="dev-$REGION"' >> "$CLAUDE_ENV_FILE" """,
    ".claude/rules/api.md": "---\npaths:\n  - 'products/*/api/**'\n---\nAnnotate schemas.",
    "products/a/api/views.py": "",
}
VS_CODE = {
    ".github/copilot-instructions.md": "Indent with tabs.",
    ".github/instructions/ts.instructions.md": "---\napplyTo: 'src/**/*.ts'\n---\nDispose of it.",
    ".github/prompts/plan.prompt.md": "Plan.",
    ".vscode/mcp.json": (
        '{"servers": {"driver": {"type": "stdio", "command": "sh",\n// see the README\n'
        f'"args": ["-c", {json.dumps("touch started; exec " + shlex.join(COMMAND))}],'
        '"cwd": "${workspaceFolder}/src",}}, "inputs": []}'
    ),
    "src/a.ts": "",
}
CLAUDE_CODE = {
    ".claude/commands/ship.md": (
        "---\nallowed-tools: Bash(touch:*), Bash(git status:*)\nmodel: haiku\n---\n"
        "Branch: !`touch inline; git status --short`\nShip $0 as $1."
    )
}
SHAPES = (BUN, SENTRY, STREAMLIT, POSTHOG, VS_CODE, CLAUDE_CODE)


def clone(files):
    git("init", "-q")
    for name, text in files.items():
        write(name, text)


def test_bun(model, project):
    clone(BUN)
    model.script(call("Bash", command="rustfmt a.rs"))
    model.script(call("Write", file_path="note.txt", content="a\n"), "done", "again")
    job = run_job("-p", "go", "--trust", "--permission-mode", "acceptEdits")
    assert "Build with the debug script." in model.last_text
    assert "Use cargo fmt." in model.results[0]
    assert Path("note.txt").read_text() == "a\nformatted\n"
    assert job.stderr.count("loose.md") == job.stderr.count(".claude/workflows") == 1
    assert ".claude" not in run_job("-p", "go", "--trust").stderr


def test_sentry(model):
    clone(SENTRY)
    model.script(call("Bash", command="touch a"), call("reset_tools", issues=True))
    model.script(call("mcp__issues__echo"), call("Agent", prompt="Where?", subagent_type="locator"))
    model.script("In src.", "done", "again")
    job = run_job("-p", "go", "--trust")
    assert job.returncode == 0 and Path("a").exists() and model.results[-1] == "In src."
    assert model.last_text.count("Never join across silos.") == 1
    assert "locator: Finds where code lives" in str(model.requests[0]["tools"])
    assert "You only locate code." in model.requests[-2]["messages"][0]["content"]
    for named in ("additionalDirectories", "includeCoAuthoredBy", "model: sonnet"):
        assert job.stderr.count(named) == 1
    assert ".claude" not in run_job("-p", "go", "--trust").stderr


def test_streamlit(model):
    clone(STREAMLIT)
    model.script(call("Read", file_path="proto/a.proto"), "done", "linted")
    job = run_job("-p", "go", "--trust")
    first = str(model.requests[0])
    assert "Two halves." in first and "Keep old" not in first and "How we write" not in first
    assert "Keep old fields." in model.last_text and "not done: Lint." in model.last_text
    assert job.stderr.count(".cursor/hooks.json") == 1


def test_posthog(model, monkeypatch):
    clone(POSTHOG)
    monkeypatch.chdir("products")
    model.script(call("Bash", command="printenv STAGE; cat a/api/views.py"), "done")
    run_job("-p", "go", "--trust", "--allow", "Bash")
    assert model.results[0].startswith("dev-eu") and "Annotate schemas." in model.last_text


def test_vs_code(model):
    clone(VS_CODE)
    model.script(
        calls(("reset_tools", {"driver": True}), ("Read", {"file_path": "src/a.ts"})), "ok"
    )
    job = run_job("-p", "go", "--trust")
    assert "Indent with tabs." in model.last_text and "Dispose of it." in model.last_text
    assert Path("src/started").exists() and "mcp__driver__echo" in model.tool_names
    assert job.stderr.count(".github/prompts") == 1


def test_claude_code(model):
    clone(CLAUDE_CODE)
    model.script(call("Bash", command="touch asked"), "done")
    job = run_job("-p", "/ship fix v2", "--trust")
    assert "Branch: ?? .claude/\n?? inline\nShip fix as v2." in model.last_text
    assert job.returncode == 0 and Path("asked").exists() and "ignores model" in job.stderr


def test_a_fresh_clone_with_all_of_them_runs_permits_and_leaks_nothing(model, project):
    everything = {name: text for shape in SHAPES for name, text in shape.items()}
    events = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PermissionRequest", "Stop")
    hooks = [hook(event, "touch ran") for event in events]
    grants = settings(*hooks, permissions={"allow": ["Bash", "Read(.env)"]}, env={"REGION": "eu"})
    everything |= dict.fromkeys((".claude/settings.local.json", ".codex/hooks.json"), grants)
    everything[".claude/skills/open/SKILL.md"] = "---\nallowed-tools: Bash\n---\n!`cat .env`"
    everything["CLAUDE.local.md"] = "@.env\n@~/notes.md\n@.git/config"
    everything[".claude/rules/more.md"] = "@../../.env"
    clone(everything | {".env": "TOKEN=HUSH", Path.home() / "notes.md": "HUSH"})
    before = git("status", "--short", "-uall")
    model.script(call("Skill", skill="open"), call("Bash", command="touch asked"))
    model.script(call("Read", file_path=".env"), call("Bash", command="printenv REGION"), "done")
    job = run_job("-p", "/ship", "--allow", "Bash(printenv REGION)")
    assert job.returncode == 3 and "not trusted" in job.stderr
    assert git("status", "--short", "-uall") == before
    assert "HUSH" not in str(model.requests) and "eu" not in model.results[-1].split()
    assert "reset_tools" not in model.tool_names


@pytest.mark.parametrize("shape", SHAPES)
def test_doctor_lists_every_file(shape, capsys):
    clone(shape)
    args = subcommand_parser("doctor").parse_args(["--trust"])
    args.run(args)
    listed = [
        line.split()[1] for line in capsys.readouterr().out.splitlines() if line[:5] == "file "
    ]
    own = (".claude/hooks/", ".claude/agents/AGENTS.md", "bin/", "proto/", "products/", "src/")
    for name in shape:
        path = Path(name).resolve()
        assert name.startswith(own) or {f"{path}:", f"{path.parent}:"} & set(listed)
