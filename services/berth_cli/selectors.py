"""Label selectors as kubectl's -l takes them."""

import re
from argparse import ArgumentTypeError

from berth.core.model.selectors import Operator, Requirement, Selector

_KEY = r"(?P<key>[\w./-]+)"
_FORMS: tuple[tuple[str, Operator], ...] = (
    (_KEY, "Exists"),
    (rf"!\s*{_KEY}", "DoesNotExist"),
    (rf"{_KEY}\s*==?(?P<values>\s*[\w.-]*)", "In"),
    (rf"{_KEY}\s*!=(?P<values>\s*[\w.-]*)", "NotIn"),
    (rf"{_KEY}\s+in\s*\((?P<values>[\w.,\s-]*)\)", "In"),
    (rf"{_KEY}\s+notin\s*\((?P<values>[\w.,\s-]*)\)", "NotIn"),
    (rf"{_KEY}\s*>(?P<values>\s*\d+)", "Gt"),
    (rf"{_KEY}\s*<(?P<values>\s*\d+)", "Lt"),
)


def selector(text: str) -> Selector:
    outside_brackets = r",(?![^()]*\))"
    return tuple(_requirement(part.strip()) for part in re.split(outside_brackets, text))


def _requirement(text: str) -> Requirement:
    for pattern, operator in _FORMS:
        if match := re.fullmatch(pattern, text, re.ASCII):
            values = match["values"].split(",") if "values" in match.groupdict() else []
            return Requirement(match["key"], operator, tuple(value.strip() for value in values))
    raise ArgumentTypeError(f"{text!r} is not a label selector such as zone=a, zone!=a or 'zone in (a,b)'")
