"""How a reader refuses its input, or warns of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_WARNINGS: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


class InputError(Exception):
    """Input that cannot be read. The message names the file, the object, the field and the cause."""


class FieldError(InputError):
    """A fault inside one object. Whoever knows the file and the object adds them."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{field}: {cause}" if field else cause)
        self.field = field
        self.cause = cause


@contextmanager
def at(field: str) -> Iterator[None]:
    """Puts `field` before the path of any FieldError raised inside."""
    try:
        yield
    except FieldError as error:
        raise FieldError(".".join(filter(None, (field, error.field))), error.cause) from None


def warn(message: str) -> None:
    """Notes something that is legal but probably not meant."""
    if (warnings := _WARNINGS.get()) is not None:
        warnings.append(message)


class noting:
    """Collects the warnings given inside."""

    def __enter__(self) -> list[str]:
        warnings: list[str] = []
        self._token = _WARNINGS.set(warnings)
        return warnings

    def __exit__(self, *_: object) -> None:
        _WARNINGS.reset(self._token)
