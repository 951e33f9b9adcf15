"""The embedded model: llama.cpp in a child process on loopback, which ends with Buddy."""

import asyncio
import importlib.util
import json
import secrets
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from buddy.config.presets import DEFAULT_LOCAL_WINDOW
from buddy.config.settings import Endpoint
from buddy.core.errors import BuddyError, UsageError
from buddy.core.events import Emit, Notice
from buddy.models.child import start_child
from buddy.models.local.weights import find_weights

ENGINE = Path(__file__).with_name("engine.py")
LOG_TAIL_BYTES = 1500
NOT_INSTALLED = (
    "The embedded model needs Buddy's extra `local`. Install Buddy again with it;"
    " from its folder: pip install '.[local]'"
)


def is_installed() -> bool:
    return importlib.util.find_spec("xllamacpp") is not None


@asynccontextmanager
async def serve(endpoint: Endpoint, home: Path | None, emit: Emit) -> AsyncIterator[Endpoint]:
    """Yield the endpoint with the running engine's URL, key and window."""
    if not is_installed():
        raise UsageError(NOT_INSTALLED)
    weights = await find_weights(endpoint.local_model or "", home, emit)
    emit(Notice(f"Loading {weights.name}"))
    # Loopback is open to every user of the machine; the key goes by pipe, where none can see it.
    key = secrets.token_urlsafe()
    config = {
        "weights": str(weights),
        "key": key,
        "window": endpoint.context_window or DEFAULT_LOCAL_WINDOW,
        "thinks": endpoint.effort not in (None, "none"),
    }
    with tempfile.TemporaryFile() as log:
        engine = await start_child(
            ENGINE,
            key=endpoint.api_key,
            stdin=asyncio.subprocess.PIPE,
            stderr=log,
            start_new_session=True,  # Ctrl-C interrupts a request, and must spare the engine
        )
        assert engine.stdin and engine.stdout
        try:
            engine.stdin.write(json.dumps(config).encode() + b"\n")
            if not (line := await engine.stdout.readline()):
                status = await engine.wait()
                log.seek(max(0, log.seek(0, 2) - LOG_TAIL_BYTES))
                raise _failure(weights, status, log.read().decode(errors="replace"))
            ready = json.loads(line)
            yield replace(
                endpoint, base_url=ready["url"], api_key=key, context_window=ready["window"]
            )
        finally:
            engine.stdin.close()
            with suppress(ProcessLookupError):
                engine.kill()
            await engine.wait()


def _failure(weights: Path, status: int, log: str) -> BuddyError:
    return BuddyError(
        f"{log}llama.cpp could not load {weights} (exit status {status}). The file may be"
        " incomplete, or too large for this machine's memory; a smaller --context-window uses less."
    )
