"""YAML documents as plain values, built from libyaml's events.

PyYAML's own loaders let a later key overwrite an earlier one, crash on deep nesting, and guess the types of
scalars, so that the label `1.10` becomes `1.1`. Here every scalar but null stays text.
"""

from collections.abc import Iterator
from typing import Any

import yaml

from berth.manifests.errors import InputError

MAX_DEPTH = 100
ALIAS_ALLOWANCE = 16 * 2**20  # aliases may add this many bytes to a file,
ALIAS_FACTOR = 20  # and this many times its length

_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_MERGE = "<<"
_HINTS = {"\t": "; indent with spaces, not tabs", "`": "; remove the Markdown fence"}


def documents(text: str, file: str) -> Iterator[tuple[int, Any]]:
    """Each document that is not empty, with its first line."""
    builder = _Builder(text, file)
    try:
        while type(event := builder.next()) is not yaml.StreamEndEvent:
            if isinstance(event, yaml.NodeEvent) and (value := builder.value(event, 1)) is not None:
                yield _line(event), value
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"{file}:{mark.line + 1}:{mark.column + 1}" if mark else file
        context = f" {error.context}" if error.context else ""
        context += _HINTS.get(text[mark.index : mark.index + 1], "") if mark else ""
        raise InputError(f"{place}: not valid YAML or JSON: {error.problem}{context}") from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError(f"{file}: not YAML or JSON: it holds a control character") from None


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Builder:
    def __init__(self, text: str, file: str) -> None:
        self.next: Any = yaml.CSafeLoader(text).get_event
        self._file = file
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0  # about how long the values so far are, with their aliases written out
        self._limit = ALIAS_ALLOWANCE + ALIAS_FACTOR * len(text)

    def value(self, event: Any, depth: int) -> Any:
        before, kind = self._size, type(event)
        self._size += 4
        value: Any
        if kind is yaml.ScalarEvent:
            self._size += len(event.value)
            value = None if event.value in _NULLS and event.implicit[0] else event.value
        elif kind is yaml.AliasEvent:
            return self._aliased(event)
        elif depth > MAX_DEPTH:
            raise self._error(event, f"nested more than {MAX_DEPTH} levels deep")
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        else:
            value = []
            while type(item := self.next()) is not yaml.SequenceEndEvent:
                value.append(self.value(item, depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(event := self.next()) is not yaml.MappingEndEvent:
            key = self.value(event, depth)
            if not isinstance(key, str):
                raise self._error(event, "a key must be text; is this a template that was not rendered?")
            if key in own:
                hint = "; is a --- missing between two objects?" if key in ("apiVersion", "kind") else ""
                raise self._error(event, f"duplicate key {key[:100]!r}{hint}")
            value = self.value(self.next(), depth)
            if key != _MERGE:
                own[key] = value
                continue
            for part in value if isinstance(value, list) else [value]:
                if not isinstance(part, dict):
                    raise self._error(event, f"{_MERGE} merges only mappings")
                merged = part | merged
        return merged | own if merged else own

    def _aliased(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, f"alias *{event.anchor[:100]} has no complete anchor before it")
        value, size = self._anchors[event.anchor]
        self._size += size
        if self._size > self._limit:
            raise self._error(event, f"aliases expand the file past its limit of {self._limit // 2**20} MiB")
        return value

    def _error(self, event: Any, cause: str) -> InputError:
        return InputError(f"{self._file}:{_line(event)}: {cause}")
