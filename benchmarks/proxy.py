"""A download of 200 MB through the sandbox's proxy, against a sandbox with `network = true`."""

import asyncio
import os
import resource
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from measuring import Row, compare, seconds

from buddy.config.settings import SandboxSettings
from buddy.host.sandbox import HostApprover, Sandbox
from buddy.host.shell import Shell

MEGABYTES = 200


class AllowAll(HostApprover):
    async def refusal(self, host: str, port: int, addresses: Sequence[str]) -> None:
        return None


def measure() -> Iterator[Row]:
    folder = Path.cwd()
    with (folder / "big").open("wb") as file:
        file.writelines(os.urandom(10**6) for _ in range(MEGABYTES))
    sandbox = Sandbox([folder], SandboxSettings(), None)
    sandbox.approver = AllowAll()
    proxied = Shell(folder, sandbox=sandbox)
    unproxied = Shell(folder, sandbox=Sandbox([folder], SandboxSettings(network=True), None))
    serve = [sys.executable, "-um", "http.server", "--bind", "127.0.0.1", "0"]
    server = subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    with server, asyncio.Runner() as runner:

        def download(flags: str, shell: Shell) -> None:
            command = f"curl -sf {flags} -o /dev/null http://127.0.0.1:{port}/big"
            outcome = runner.run(shell.run(command, timeout=60, sandboxed=True))
            assert outcome.exit_status == 0, outcome

        try:
            port = server.stdout.readline().split()[5]
            direct = partial(seconds, partial(download, "--noproxy '*'", unproxied))
            download("--noproxy '' --head", proxied)
            before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            for name, flags in {
                "tunnelled": "--noproxy '' -p",
                "plain HTTP": "--noproxy ''",
            }.items():
                ours = partial(seconds, partial(download, flags, proxied))
                yield compare(f"{MEGABYTES} MB by the proxy, {name}", ours, "direct", direct, 1.5)
            growth = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
            yield Row(
                "Peak memory added by those downloads", f"{growth:.1f} MB", "", growth, 5, " MB"
            )
        finally:
            server.terminate()
            for shell in (proxied, unproxied):
                runner.run(shell.aclose())
