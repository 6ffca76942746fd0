"""Exit statuses, and the errors that end a command with one."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

YES = 0
NO = 1
BAD_INPUT = 2
NO_ANSWER = 3


class UsageError(Exception):
    """The flags ask for something that makes no sense, or name something that is not there."""


class StackError(Exception):
    """A server or service that the command runs is missing, or has stopped."""


@contextmanager
def looking_up() -> Iterator[None]:
    """The core raises a plain LookupError for a name that it does not know."""
    try:
        yield
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise UsageError(str(error)) from None


def verdicts_status(verdicts: Iterable[str]) -> int:
    return NO if {"wait", "reject"} & set(verdicts) else YES
