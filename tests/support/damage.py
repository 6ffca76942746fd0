"""Seeded ways to spoil a text or an object."""

import copy
from random import Random

PIECES = [
    *"09.,;:-+e ()[]{}!=<>*@#\"'\\/_\0\t\r\nsmhé٣²\ud800",
    *("", "inf", "nan", "1e999", "9" * 5000, " in ", "null"),
]
ODD = [
    *(None, True, 0, -1, 0.5, 1e308, 2**70),
    *("", " ", "x", "a/b", "#", "-1", "1e99", "nan", "8Ei", "٣", "\ud800", "x" * 5000),
    *("0001-01-01T00:00:00+23:00", [], [None], [[]], {}, {"": None}, {"x": {"y": 1}}),
]


def damaged(rng, text):
    for _ in range(rng.randint(1, 3)):
        start = rng.randint(0, len(text))
        text = text[:start] + rng.choice(PIECES) + text[start + rng.choice([0, 0, 1, 3]) :]
    return text


def _slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _slots(value[key])


def spoilt(rng, obj):
    """A copy in which one value is odd, damaged or missing."""
    obj = copy.deepcopy(obj)
    holder, key = rng.choice(list(_slots(obj)))
    is_text = isinstance(holder[key], str)
    holder[key] = damaged(rng, holder[key]) if is_text and rng.random() < 0.5 else rng.choice(ODD)
    if rng.random() < 0.1:
        del holder[key]
    return obj


def outcomes(parse, error, samples, runs=2000, spoil=damaged):
    """The values that spoilt samples gave. Some must have been refused, and some taken."""
    rng, found = Random(0), []
    for _ in range(runs):
        given = spoil(rng, rng.choice(samples))
        try:
            found.append(parse(given))
        except error as refusal:
            assert str(refusal)
    assert 0 < len(found) < runs
    return found
