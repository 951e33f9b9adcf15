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
    config = json.loads(sys.stdin.readline())
    watcher = threading.Thread(target=_end_with_buddy, daemon=True)
    watcher.start()
    # Whatever llama.cpp prints goes to the log, so that the answer stands alone.
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    server = _start(config)
    url = server.listening_address
    ready = {"url": f"{url}/v1", "window": _window(url, config["key"])}
    print(json.dumps(ready), file=answer, flush=True)
    watcher.join()


def _end_with_buddy() -> None:
    """Exit when stdin closes, which it does however Buddy ends, `kill -9` included."""
    os.read(0, 1)
    os._exit(0)


def _start(config: dict[str, Any]) -> Any:
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = config["weights"]
    params.hostnames = ["127.0.0.1"]
    params.port = 0  # any free one
    params.api_keys = [config["key"]]
    params.ui = False
    params.verbosity = ERRORS_ONLY
    params.n_ctx = config["window"]
    params.n_parallel = 1
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = os.cpu_count() or 2
    params.cache_ram_mib = PROMPT_CACHE_MIB
    params.use_jinja = True  # the model's own template, which tool calls need
    params.enable_reasoning = int(config["thinks"])
    params.slot_save_path = config["slot_folder"]
    return xllamacpp.Server(params)


def _window(url: str, key: str) -> int:
    """Ask for the window in use: llama.cpp gives a model no more than it was trained on."""
    request = urllib.request.Request(f"{url}/props", headers={"Authorization": f"Bearer {key}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return int(json.load(response)["default_generation_settings"]["n_ctx"])


if __name__ == "__main__":
    main()
