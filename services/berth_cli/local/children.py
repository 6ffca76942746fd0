"""Child processes and a scratch folder that cannot outlive this process, however it ends."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

from berth_cli.status import StackError

# Leads the children's process group. Its input closes when this process ends, even by SIGKILL.
_GUARD = 'trap "" TERM; read -r _; kill -TERM 0; sleep 2; rm -rf "$1"; kill -KILL 0'
_PATIENCE = 5.0


class Children:
    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="berth-"))
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "berth-guard", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        return self

    def start(self, name: str, command: Sequence[str], log: IO[str]) -> None:
        """Settings for another bus, such as its credentials, are not passed on."""
        env = {key: value for key, value in os.environ.items() if not key.startswith("BERTH_NATS_")}
        self._running[name] = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, process_group=self._guard.pid
        )

    def check(self) -> None:
        for name, child in self._running.items():
            if (status := child.poll()) is not None:
                how = f"status {status}" if status >= 0 else f"signal {-status} ({signal.strsignal(-status)})"
                raise StackError(f"{name} ended with {how}; stopping the rest")

    def __exit__(self, *_: object) -> None:
        """The first child, on which the others depend, is stopped after them."""
        children = list(self._running.values())
        _stop(children[1:])
        _stop(children[:1])
        shutil.rmtree(self.folder, ignore_errors=True)
        self._guard.kill()
        self._guard.communicate()


def _stop(children: Sequence[subprocess.Popen[bytes]]) -> None:
    deadline = time.monotonic() + _PATIENCE
    for child in children:
        child.terminate()
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.wait(max(0, deadline - time.monotonic()))
        child.kill()
        child.wait()
