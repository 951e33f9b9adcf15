"""The embedded model's process: reads one line of JSON, starts llama.cpp, and answers with one."""

import json
import os
import sys
import threading
import urllib.request
from typing import Any

ERRORS_ONLY = 1
PROMPT_CACHE_MIB = 1024


def main() -> None:
    order = json.loads(sys.stdin.readline())
    watcher = threading.Thread(target=_end_with_buddy, daemon=True)
    watcher.start()
    # Whatever llama.cpp prints goes to the log, so that the answer stands alone.
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    server = _start(order)
    url = server.listening_address
    ready = {"url": f"{url}/v1", "window": _window(url, order["key"])}
    print(json.dumps(ready), file=answer, flush=True)
    watcher.join()


def _end_with_buddy() -> None:
    """The pipe closes however Buddy ends, `kill -9` included."""
    os.read(0, 1)
    os._exit(0)


def _start(order: dict[str, Any]) -> Any:
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = order["weights"]
    params.hostnames = ["127.0.0.1"]
    params.port = 0  # any free one
    params.api_keys = [order["key"]]
    params.ui = False
    params.verbosity = ERRORS_ONLY
    params.n_ctx = order["window"]
    params.n_parallel = 1
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = os.cpu_count() or 2
    params.cache_ram_mib = PROMPT_CACHE_MIB
    params.use_jinja = True  # the model's own template, which tool calls need
    params.enable_reasoning = int(order["thinks"])
    params.sampling.temp = 0
    return xllamacpp.Server(params)


def _window(url: str, key: str) -> int:
    """llama.cpp gives a model no more than the window that it was trained on."""
    request = urllib.request.Request(f"{url}/props", headers={"Authorization": f"Bearer {key}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return int(json.load(response)["default_generation_settings"]["n_ctx"])


if __name__ == "__main__":
    main()
