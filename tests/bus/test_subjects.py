import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.bus import subjects
from berth.bus.errors import BadRequestError


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("team-a", "team-a"),
        ("a.b", "a_2eb"),
        ("a_2eb", "a_5f2eb"),
        (">", "_3e"),
        ("* \r\n", "_2a_20_0d_0a"),
        ("é", "_c3_a9"),
        ("", "_"),
    ],
)
def test_a_name_becomes_one_token(name, expected):
    assert subjects.token(name) == expected


@settings(derandomize=True)
@given(st.text(min_size=1, max_size=16))
def test_a_token_is_safe_and_can_be_read_back(name):
    assert re.fullmatch(r"[A-Za-z0-9_-]+", subjects.token(name))
    assert subjects.name_of(subjects.token(name)) == name


def test_long_names_stay_apart():
    first, second = (subjects.token("q" * 5000 + end) for end in "ab")
    assert first != second
    assert len(first) == 200


@pytest.mark.parametrize("cluster", ["", "c" * 201])
def test_a_cluster_name_that_cannot_be_read_back_is_refused(cluster):
    with pytest.raises(BadRequestError, match="cluster name"):
        subjects.subject("state", cluster)
