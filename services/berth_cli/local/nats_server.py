"""Finds a nats-server, or unpacks Debian's package of it. That needs no root and installs nothing."""

import getpass
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from berth_cli.status import StackError
from berth_cli.text import note

_ADVICE = (
    "nats-server is not on PATH, and {why}. Install it with `apt-get install nats-server` or "
    "`brew install nats-server`, or from https://github.com/nats-io/nats-server/releases"
)


def find() -> str:
    home = _tools() / "nats"
    unpacked = home / "usr/sbin/nats-server"
    found = shutil.which("nats-server") or shutil.which("/usr/sbin/nats-server") or shutil.which(unpacked)
    if found:
        return str(found)
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        raise StackError(_ADVICE.format(why="there is no apt-get to fetch it with"))
    note("note", f"fetching Debian's nats-server package into {home}")
    home.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home.parent) as name:
        scratch = Path(name)
        _run(scratch, "dpkg", "-x", str(_download(scratch)), "nats")
        with suppress(OSError):  # another berth may have unpacked it meanwhile
            (scratch / "nats").rename(home)
    if not unpacked.is_file():
        raise StackError(
            _ADVICE.format(why=f"{home} does not hold it (remove that folder to fetch it again)")
        )
    return str(unpacked)


def _tools() -> Path:
    checkout = Path(__file__).resolve().parents[3]
    if (checkout / "services/berth_cli").is_dir():
        return checkout / ".tools"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"


def _download(scratch: Path) -> Path:
    """Falls back on package lists of its own: the system's may be empty, and only root can update them."""
    apt = ["apt-get", "-qq", "-o", f"APT::Sandbox::User={getpass.getuser()}"]
    try:
        _run(scratch, *apt, "download", "nats-server")
    except StackError:
        (scratch / "lists/partial").mkdir(parents=True)
        apt += ["-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
        _run(scratch, *apt, "update")
        _run(scratch, *apt, "download", "nats-server")
    return next(scratch.glob("nats-server_*.deb"))


def _run(folder: Path, *command: str) -> None:
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise StackError(_ADVICE.format(why=f"{command[0]} could not fetch it ({cause})"))


if __name__ == "__main__":
    try:
        find()
    except StackError as error:
        sys.exit(str(error))
