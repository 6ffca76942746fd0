"""A1 to A3: what the queues themselves ask of a job before it starts."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from berth.core.model.quantities import approximate
from berth.core.model.reasons import Reason
from berth.core.queues.ledger import Account


class Excess(NamedTuple):
    """A level would end with `after` of a resource, which is more than `limit`."""

    level: Account
    resource: str
    after: int
    limit: int

    def figures(self) -> dict[str, int | str]:
        return {"queue": self.level.name, "resource": self.resource, "after": self.after, "limit": self.limit}

    def spell(self, amount: int) -> str:
        return f"{approximate(self.resource, amount)} {self.resource}"


def closed(account: Account) -> Reason | None:
    """A1."""
    for level in account.path:
        if not level.queue.open:
            return Reason("queue-closed", f"Queue {level.name} is not open.", {"queue": level.name})
    return None


def bookings(account: Account, request: Mapping[str, int]) -> Iterator[tuple[Account, str, int]]:
    """Each booked total that a request would raise, and what it would then be."""
    for resource, growth in sorted(request.items()):
        for level in account.levels:
            after = level.holds[resource] + growth
            if (floor := level.guarantee.get(resource)) and (growth := min(growth, after - floor)) <= 0:
                break
            yield level, resource, after + level.gathered[resource]


def over_max(account: Account, request: Mapping[str, int]) -> Excess | None:
    """A2: the lowest level whose booked total would grow and end above its max."""
    found = None
    for level, resource, after in bookings(account, request):
        if after > level.max.get(resource, after) and (found is None or level.index > found.level.index):
            found = Excess(level, resource, after, level.max[resource])
    return found


def over_deserved(account: Account, pinned: Mapping[str, int]) -> Excess | None:
    """A3, given the request of the job's non-preemptible pods."""
    for level in account.path if pinned else ():
        for resource in level.judged(pinned):
            after, limit = level.pinned[resource] + pinned[resource], level.deserved.get(resource, 0)
            if after > limit:
                return Excess(level, resource, after, limit)
    return None


def beyond_max(account: Account, request: Mapping[str, int]) -> Reason | None:
    """Why a request could not start even in empty queues."""
    for level in account.path:
        for resource, limit in sorted(level.max.items()):
            if request.get(resource, 0) > limit:
                excess = Excess(level, resource, request[resource], limit)
                message = (
                    f"Its minimum needs {excess.spell(excess.after)}, "
                    f"more than queue {level.name}'s max of {excess.spell(limit)}."
                )
                return Reason("larger-than-max", message, excess.figures())
    return None


def max_reason(excess: Excess, account: Account) -> Reason:
    level, resource = excess.level, excess.resource
    figures = excess.figures() | {"used": level.used[resource]}
    if level.path:
        message = f"Queue {level.name} would book {excess.spell(excess.after)}, above its max of "
    else:
        message = f"The queues would book {excess.spell(excess.after)}, above the pool of "
    message += f"{excess.spell(excess.limit)}; {excess.spell(level.used[resource])} is in use"
    if level.gathered[resource]:
        message += (
            f", {excess.spell(level.gathered[resource])} is held for gangs that are overdue or released"
        )
    if idle := idle_guarantees(level, resource, account):
        names = ", ".join(sorted(idle, key=lambda name: (-idle[name], name))[:3])
        message += f", and {excess.spell(sum(idle.values()))} is kept idle by the guarantee of {names}."
        return Reason("guarantee-booked", message, figures | {"idle": sum(idle.values()), "queues": names})
    return Reason("over-max" if level.path else "pool-full", f"{message}.", figures)


def idle_guarantees(level: Account, resource: str, asking: Account) -> dict[str, int]:
    """Unused guarantees below a level that are out of the asking queue's reach, by queue."""
    idle = {}
    for child in level.children if level.holds[resource] > level.used[resource] else ():
        if not child.contains(asking) and (unused := child.books(resource) - child.holds[resource]):
            idle[child.name] = unused
        idle |= idle_guarantees(child, resource, asking)
    return idle


def deserved_reason(excess: Excess) -> Reason:
    message = (
        f"Non-preemptible pods in queue {excess.level.name} would use {excess.spell(excess.after)}, "
        f"more than the {excess.spell(excess.limit)} it has as deserved."
    )
    return Reason("non-preemptible-over-deserved", message, excess.figures())
