"""What goes to stdout: the answer, or JSON, and nothing else."""

import json
from collections.abc import Mapping
from typing import Any, TextIO

from buddy.agent.agent import Agent
from buddy.core.events import Event, ModelReplied, Nested, Retrying, TextDelta, ToolFinished
from buddy.core.text import mask, printable, sendable
from buddy.ui.headless import shapes
from buddy.ui.headless.outcome import Outcome


class Output:
    def __init__(self, stdout: TextIO, form: str, with_deltas: bool) -> None:
        self.stdout, self.form, self.with_deltas = stdout, form, with_deltas
        self.secrets: tuple[str, ...] = ()
        self._session_id: str | None = None
        self._model = ""
        self._announced: set[tuple[str | None, str]] = set()
        self._held_back = ""

    def begin(self, agent: Agent) -> None:
        self._session_id, self._model = agent.session_id, agent.runtime.model.name
        if self.form == "stream-json":
            self._write_json(shapes.init(agent.runtime))

    def show(self, event: Event, parent: str | None = None) -> None:
        if self.form != "stream-json":
            return
        line = None
        match event:
            case Nested(call, inner):
                self.show(inner, call.id)
            case TextDelta(text) if self.with_deltas and not parent:
                self._write_delta(text)
            case Retrying():
                self._held_back, line = "", shapes.retry(event)
            case ModelReplied(message):
                self._write_delta("", is_last=True)
                self._announced |= {(parent, call.id) for call in message.calls}
                line = shapes.assistant(event, self._model)
            case ToolFinished(call) if (parent, call.id) in self._announced:  # not so `--verify`
                line = shapes.tool_result(event.result)
        if line:
            self._write_json({**line, "parent_tool_use_id": parent})

    def conclude(self, outcome: Outcome) -> None:
        wants_json = outcome.agent and outcome.agent.runtime.settings.json_schema is not None
        if self.form != "text":
            self._write_json(shapes.result(outcome))
        elif outcome.is_answered and wants_json:
            self._write(self._dumps(outcome.reply.structured_output))
        elif outcome.is_answered:
            answer = self._cleaned(outcome.reply.text).strip("\n")
            self._write(printable(answer) if self.stdout.isatty() else answer)

    def _write_delta(self, text: str, *, is_last: bool = False) -> None:
        """An ending that may be the start of the key waits for the next delta."""
        text = mask(self._held_back + text, self.secrets)
        starts = (key[:size] for key in self.secrets for size in range(1, len(key)))
        self._held_back = "" if is_last else max(filter(text.endswith, starts), key=len, default="")
        if text := text.removesuffix(self._held_back):
            self._write_json(shapes.text_delta(text))

    def _write_json(self, line: Mapping[str, Any]) -> None:
        self._write(self._dumps({**line, "session_id": self._session_id}))

    def _dumps(self, value: Any) -> str:
        text = json.dumps(self._cleaned(value), ensure_ascii=False)
        # Readers such as Python's splitlines() would end the line at these.
        return text.translate({c: f"\\u{c:04x}" for c in (*range(0x7F, 0xA0), 0x2028, 0x2029)})

    def _cleaned(self, value: Any) -> Any:
        if isinstance(value, str):
            return sendable(mask(value, self.secrets))
        if isinstance(value, Mapping):
            return {self._cleaned(key): self._cleaned(item) for key, item in value.items()}
        return [self._cleaned(item) for item in value] if isinstance(value, list) else value

    def _write(self, line: str) -> None:
        print(line, file=self.stdout, flush=True)
