"""An MCP server over streamable HTTP on loopback, which can be its own authorization server."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit


class HttpServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        self.sessions, self.ran, self.revoked = set(), [], []
        self.unknown_session = 404
        self.needs_login = False
        self.access_token = self.refresh_token = None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, status, body=None, headers=None):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if body else b"")

    def do_GET(self):
        url, origin = urlsplit(self.path), self.server.origin
        if url.path == "/.well-known/oauth-authorization-server":
            paths = ("authorization", "token", "registration", "revocation")
            metadata = {f"{path}_endpoint": f"{origin}/{path}" for path in paths}
            metadata |= {"issuer": origin, "code_challenge_methods_supported": ["S256"]}
            self.reply(200, metadata)
        elif url.path == "/authorization":
            asked = dict(parse_qsl(url.query))
            query = urlencode({"code": "code", "state": asked["state"]})
            self.reply(302, headers={"Location": f"{asked['redirect_uri']}?{query}"})
        else:
            self.reply(405 if url.path == "/mcp" else 404)

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"])).decode()
        form = dict(parse_qsl(body))
        if self.path == "/registration":
            self.reply(201, json.loads(body) | {"client_id": "client"})
        elif self.path == "/revocation":
            server.revoked.append(form["token"])
            self.reply(200)
        elif self.path == "/token" and form.get("refresh_token") not in (
            None,
            server.refresh_token,
        ):
            self.reply(400, {"error": "invalid_grant"})
        elif self.path == "/token":
            server.access_token, server.refresh_token = uuid.uuid4().hex, uuid.uuid4().hex
            tokens = {"access_token": server.access_token, "refresh_token": server.refresh_token}
            self.reply(200, tokens | {"token_type": "Bearer", "expires_in": 3600})
        elif (
            server.needs_login and self.headers["Authorization"] != f"Bearer {server.access_token}"
        ):
            self.reply(401, headers={"WWW-Authenticate": "Bearer"})
        else:
            self.answer(json.loads(body))

    def answer(self, request):
        server, session = self.server, self.headers["Mcp-Session-Id"]
        result = {}
        if request["method"] == "initialize":
            session = uuid.uuid4().hex
            server.sessions.add(session)
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
            result["serverInfo"] = {"name": "web", "version": "1"}
        elif session not in server.sessions:
            return self.reply(server.unknown_session)
        elif "id" not in request:
            return self.reply(202)
        elif request["method"] == "tools/list":
            result = {"tools": [{"name": "run", "inputSchema": {"type": "object"}}]}
        elif request["method"] == "tools/call":
            arguments = request["params"]["arguments"]
            server.ran.append(session)
            if "then" in arguments:  # a status, or None to hang up
                return arguments["then"] and self.reply(arguments["then"])
            result = {"content": [{"type": "text", "text": f"ran for {server.access_token}"}]}
        answer = {"jsonrpc": "2.0", "id": request["id"], "result": result}
        return self.reply(200, answer, {"Mcp-Session-Id": session})
