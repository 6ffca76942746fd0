"""Finds the command, runs it, and turns its errors into a message and an exit status."""

import argparse
import io
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

from berth_cli.options import Parser
from berth_cli.status import BAD_INPUT, NO_ANSWER, StackError, UsageError
from berth_cli.text import note

COMMANDS = {
    "estimate": "count the whole copies of a workload that fit",
    "queues": "show each queue's use and share, and what it borrows and lends",
    "plan": "decide which jobs start, which wait, and who must leave",
}

_EPILOG = """\
example:
  berth plan -f cluster.yaml

`berth COMMAND --help` lists a command's flags.
Exit status: 0 yes, 1 no, 2 bad usage or input, 3 could not answer."""


def main() -> NoReturn:
    # berth's matrices are small, and a BLAS thread for each core only slows the start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BrokenPipeError:
        _discard_output()
        status = 128 + signal.SIGPIPE
    except Exception as error:
        status = _report(error)
    sys.exit(status)


def _run(words: list[str]) -> int:
    """Only the chosen command is imported, so each pays for its own dependencies alone."""
    if not words or words[0] not in COMMANDS:
        _overview(words)
    name = words[0]
    command = import_module(f"berth_cli.commands.{name}")
    parser = Parser(f"berth {name}", COMMANDS[name], command.EXAMPLE)
    command.configure(parser)
    status: int = command.run(parser.read(words[1:]))
    return status


def _overview(words: list[str]) -> NoReturn:
    parser = argparse.ArgumentParser(
        prog="berth",
        description="Capacity, quota and reclaim decisions for Kubernetes batch schedulers.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    if words == ["--version"]:
        from importlib.metadata import version

        print("berth", version("berth"))
        parser.exit()
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    parser.parse_args(words[:1])
    parser.print_help(sys.stderr)
    parser.exit(BAD_INPUT)


def _report(error: Exception) -> int:
    from berth.manifests.errors import InputError

    from berth.core.model.reasons import UnanswerableError

    if isinstance(error, InputError | UsageError):
        note("error", str(error))
        return BAD_INPUT
    if isinstance(error, UnanswerableError | StackError | OSError):
        note("error", str(error))
        _discard_output()
    else:  # a fault in berth; Python's own status, 1, would read as the answer "no"
        sys.excepthook(type(error), error, error.__traceback__)
    return NO_ANSWER


def _discard_output() -> None:
    """Keeps the interpreter's last flush from failing on the same closed pipe or full disk."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
