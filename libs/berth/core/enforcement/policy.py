"""The settings of an arbiter that acts. Times are in seconds."""

from berth.core.model.base import Value
from berth.core.model.decisions import SLACK

DEFAULT_SCHEDULER = "default-scheduler"


class Policy(Value, frozen=True, kw_only=True):
    namespace: str = "berth-system"  # berth's own
    scheduler: str = DEFAULT_SCHEDULER
    evictions_per_minute: int = 60
    bind_timeout: float = 120
    assemble_timeout: float = 600
    hold_slack: float = SLACK
