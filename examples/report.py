"""A tool with Pydantic input and progress, in a group that costs nothing until it is opened.

buddy --tools-file examples/report.py -p "Outline a report on our third quarter"
"""

from collections.abc import AsyncIterator
from typing import Literal

from pydantic import BaseModel, Field

from buddy import ToolBase, ToolChunk, ToolGroup

FRAMES = {  # what comes before and after the topics
    "business": (["Summary"], ["Risks", "Next steps"]),
    "research": (["Abstract", "Method"], ["Discussion", "References"]),
}


class Brief(BaseModel):
    title: str = Field(description="The report's title")
    topics: list[str] = Field(min_length=1, description="What it must cover")
    kind: Literal["business", "research"] = "business"


class OutlineReport(ToolBase):
    name = "outline_report"
    description = "Lay out a report's sections in the house style."
    input_schema = Brief
    is_read_only = True

    async def call(self, title: str, topics: list[str], kind: str) -> AsyncIterator[ToolChunk]:
        opening, closing = FRAMES[kind]
        lines = [f"# {title}"]
        for number, section in enumerate([*opening, *topics, *closing], start=1):
            yield ToolChunk(f"Placing {section}", state="running")
            lines.append(f"{number}. {section}")
        yield ToolChunk("\n".join(lines))


TOOLS = [
    ToolGroup(
        name="reports",
        description="Outlining reports",
        instructions="Outline first, and keep the outline's order when you write.",
        tools=[OutlineReport()],
    )
]
