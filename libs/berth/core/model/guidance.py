"""What another scheduler needs to know in order to follow berth's decisions."""

from typing import Literal

from berth.core.model.base import Value


class Go(Value, frozen=True, omit_defaults=False):
    """Whether a pod or a job may be scheduled now. With `abstain`, berth leaves that to the scheduler."""

    verdict: Literal["go", "wait", "abstain"] = "abstain"
    why: str = ""  # it must wait


class Guidance(Go, frozen=True):
    """For one pending pod. The default constrains nothing and evicts nobody."""

    node: str = ""  # where room is held for it
    exact: bool = False  # berth models all its constraints, so that node is sure to suit it
    closed: dict[str, str] = {}  # node -> why it would be in the way of a hold there
    shared: tuple[str, ...] = ()  # the nodes with room held for others that have room for it too
    victims: tuple[str, ...] = ()  # UIDs of the pods that must still leave for its job
