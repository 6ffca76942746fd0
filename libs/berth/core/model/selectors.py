"""Label selectors, with the operators of both pod selectors and node affinity."""

import re
from collections.abc import Mapping
from typing import Literal

from berth.core.model.base import Value

Labels = dict[str, str]
Operator = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]

_INTEGER = re.compile(r"[+-]?\d{1,19}", re.ASCII)


class Requirement(Value, frozen=True):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or len(self.values) != 1 or not all(map(_INTEGER.fullmatch, (value, *self.values))):
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])


Selector = tuple[Requirement, ...]
"""Matches when every requirement does, so the empty selector matches everything."""


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.matches(labels) for requirement in selector)


def selecting(labels: Mapping[str, str]) -> Selector:
    """The selector that demands exactly these labels."""
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))
