"""A language server that pushes an error for each "bad", and misbehaves as its argument says."""

import json
import sys
import time

sys.stdout = open(1, "w", buffering=1 << 16)  # noqa: SIM115
behaviour = sys.argv[1]
clean = set()  # like some real servers, it says only once that an open text has no findings


def send(**message):
    body = json.dumps(message).encode()
    sys.stdout.buffer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))


def publish(document, text):
    found = [
        {
            "range": {"start": {"line": number}},
            "message": f"{word} at line {number}",
            "severity": severity,
        }
        for number, line in enumerate(text.splitlines())
        for word, severity in (("bad", 1), ("meh", 2))
        if word in line
    ]
    if not found and document["uri"] in clean:
        return
    (clean.discard if found else clean.add)(document["uri"])
    for version, diagnostics in ((None, []), (document["version"], found), (-1, [])):
        params = {"uri": document["uri"], "version": version, "diagnostics": diagnostics}
        send(method="textDocument/publishDiagnostics", params=params)


print("a banner, which is no message", flush=True)
while header := sys.stdin.buffer.readline():
    message = json.loads(sys.stdin.buffer.read(int(header.split()[1]) + 2))
    method, params = message.get("method"), message.get("params")
    if method == "initialize":
        send(id="s", method="workspace/configuration", params={"items": [{}]})
        send(id=message["id"], result=None if behaviour == "odd" else {"capabilities": {}})
    elif method == "textDocument/didClose":
        clean.discard(params["textDocument"]["uri"])
        cleared = params["textDocument"] | {"diagnostics": []}
        send(method="textDocument/publishDiagnostics", params=cleared)
    elif method in ("textDocument/didOpen", "textDocument/didChange"):
        if behaviour == "crash":
            sys.exit("out of luck")
        time.sleep(60 if behaviour == "hang" else 0)
        [source] = params.get("contentChanges", [params["textDocument"]])
        publish(params["textDocument"], source["text"])
    sys.stdout.flush()  # all rounds at once, so that a client need not wait between them
