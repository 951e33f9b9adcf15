"""A model on loopback that speaks Chat Completions and follows a script."""

import contextlib
import itertools
import json
import threading
from dataclasses import dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_call_ids = itertools.count(1)


@dataclass
class Response:
    """`pieces` are sent one by one, so a generator can pause between them."""

    pieces: object
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})


@dataclass
class Received:
    path: str
    headers: dict
    body: bytes

    @cached_property
    def json(self):
        return json.loads(self.body)


def sse(data):
    return f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()


def delta(finish=None, **fields):
    return sse({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def ending(finish="stop", usage=None):
    usage = usage or {"prompt_tokens": 100, "completion_tokens": 10}
    return delta(finish) + sse({"choices": [], "usage": usage}) + sse("[DONE]")


def say(text, usage=None):
    return Response([delta(content=text), ending(usage=usage)])


def calls(*wanted, text=None, finish="tool_calls", usage=None):
    """Each call is `(name, arguments)`; arguments that are a string go as they are."""
    tool_calls = [
        {
            "index": index,
            "id": f"call_{next(_call_ids)}",
            "type": "function",
            "function": {
                "name": name,
                "arguments": args if isinstance(args, str) else json.dumps(args),
            },
        }
        for index, (name, args) in enumerate(wanted)
    ]
    return Response([delta(content=text, tool_calls=tool_calls), ending(finish, usage)])


def call(name, /, **arguments):
    return calls((name, arguments))


def as_json(body, status=200, headers=None):
    headers = {"content-type": "application/json", **(headers or {})}
    return Response([json.dumps(body).encode()], status, headers)


def fail(status, message="failed", headers=None, **error):
    return as_json({"error": {"message": message, **error}}, status, headers)


class ScriptedModel:
    """Answers each POST with the next step: a Response, a text, or `step(request_json)`."""

    def __init__(self):
        self.steps = []
        self.otherwise = fail(400, "the script has no more replies")
        self.pages = {}  # answers to GET, by path
        self.received = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._server.request_queue_size = 64
        self._server.server_bind()
        self._server.server_activate()
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def script(self, *steps):
        self.steps.extend(steps)

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def requests(self):
        return [received.json for received in self.received]

    @property
    def results(self):
        """The tool results in the last request."""
        return [m["content"] for m in self.received[-1].json["messages"] if m["role"] == "tool"]

    @property
    def tool_names(self):
        return [tool["function"]["name"] for tool in self.received[-1].json.get("tools", [])]

    @property
    def last_text(self):
        """Everything that was said in the last request."""
        return "\n".join(str(m.get("content")) for m in self.received[-1].json["messages"])

    def answer(self, received):
        self.received.append(received)
        step = self.steps.pop(0) if self.steps else self.otherwise
        step = step(received.json) if callable(step) else step
        return say(step) if isinstance(step, str) else step


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # an interrupted client hangs up
            super().handle()

    def do_GET(self):
        self.send(self.server.model.pages.get(self.path) or fail(404, "no such page"))

    def do_POST(self):
        length = int(self.headers["content-length"])
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionError
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.send(self.server.model.answer(Received(self.path, headers, body)))

    def send(self, response):
        """A piece that is None drops the connection."""
        self.send_response(response.status)
        for name, value in {**response.headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in response.pieces:
            if piece is None:
                self.close_connection = True
                return
            if piece:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *args):
        pass
