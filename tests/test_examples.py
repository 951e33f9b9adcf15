import json
import runpy
from datetime import datetime

import pytest

from buddy import ToolProgress
from support.agents import agent_with
from support.running import REPOSITORY
from support.scripted import Response, call, calls


def example(name):
    return str(REPOSITORY / "examples" / name)


async def run(name, **flags):
    async with agent_with(tool_files=(example(name),), **flags) as agent:
        await agent.reply("go", on_event=(events := []).append)
    return events


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("harbour kettle", "The Harbour Kettle costs $49, with 12 in stock."),
        ("Sumit Grindr", "No exact match. The Summit Grinder costs $89"),
        ("bicycle", "We do not sell bicycle."),
    ],
)
async def test_the_shop_assistant(model, capsys, name, answer):
    model.script(call("lookup_product", name=name), lambda r: r["messages"][-1]["content"])
    await runpy.run_path(example("shop.py"))["main"]("How much?")
    assert capsys.readouterr().out.startswith(answer)
    assert model.tool_names == ["lookup_product"]
    assert "kitchenware shop" in model.last_text


async def test_the_text_tools(model):
    wanted = [
        ("current_time", {}),
        ("count_text", {"text": "hi 你好\nthere"}),
        ("word_frequency", {"text": "a B b", "top": 1}),
    ]
    model.script(calls(*wanted), "done")
    await run("text_tools.py")
    time, counts, words = model.results
    assert time.endswith(f"{datetime.fromisoformat(time[:10]):%A}")
    assert json.loads(counts) == {"characters": 11, "chinese": 2, "lines": 2}
    assert json.loads(words) == {"b": 2}


async def test_the_report_outline(model):
    model.script(call("reset_tools", reports=True))
    model.script(call("outline_report", title="Q3", topics=["Sales"]), "done")
    events = await run("report.py")
    assert model.results[1] == "# Q3\n1. Summary\n2. Sales\n3. Risks\n4. Next steps"
    assert "Placing Sales" in [event.text for event in events if isinstance(event, ToolProgress)]


async def test_the_stock_quotes(model, monkeypatch):
    fields = dict.fromkeys(range(40), "0") | {1: "贵州茅台", 2: "600519", 3: "1500.5", 32: "-1.2"}
    replies = {
        "sh600519": f'v_sh600519="{"~".join((fields | {33: "1520", 34: "1490"}).values())}";',
        "sz000001": 'v_sz000001="1~平安";',
        "sh999999": 'v_pv_none_match="1";',
    }
    model.pages |= {f"/q={s}": Response([text.encode("gbk")]) for s, text in replies.items()}
    monkeypatch.setenv("QUOTE_URL", model.url.removesuffix("/v1"))
    model.script(
        calls(*(("get_quote", {"symbol": symbol}) for symbol in [*replies, "AAPL"])),
        lambda _: call("sum_up_quote", quote=json.loads(model.results[0])),
        "done",
    )
    await run("stocks.py", allow=("get_quote",))
    _, short, unknown, bad, line = model.results
    assert line == "贵州茅台 (600519) is at 1500.50, down 1.20%, in a range of 1490.00 to 1520.00."
    assert "incomplete" in short
    assert "No stock has the symbol" in unknown
    assert "six digits" in bad
