"""What a new job or a changed queue would alter."""

from collections.abc import Iterator

from berth.core.model.decisions import Accounts
from berth.core.model.explanations import Difference, QueueChange
from berth.core.model.quantities import approximate, describe
from berth_cli.text import Line, notes, plural, section
from berth_cli.views.decisions import brief, details
from berth_cli.views.queues import faults


def show(difference: Difference, accounts: Accounts) -> Iterator[Line]:
    jobs, queues = difference.jobs, difference.queues
    counts = f"{plural(len(jobs), 'job')} and {plural(len(queues), 'queue')}"
    yield Line(f"{counts if jobs or queues else 'Nothing'} would differ.", "bold")
    for job in jobs:
        title = f"Job {job.job}: {brief(job.before)} -> {brief(job.after)}"
        yield from (Line(), Line(title, "bold"))
        yield from notes(sentence for decision in job.after for sentence in details(decision))
    for queue in queues:
        yield from section(f"Queue {queue.name}", notes(_changes(queue)))
    yield from faults(accounts)


def _changes(change: QueueChange) -> Iterator[str]:
    before, after = change.before, change.after
    if not after:
        yield "is gone"
        return
    if not before:
        yield f"is new, with a share of {describe(after.share)}"
        return
    for field in ("parent", "tree", "open", "mode", "fault"):
        old, new = (str(getattr(queue, field)) or "none" for queue in (before, after))
        if old != new:
            yield f"{field}: {old} -> {new}"
    for field in ("guarantee", "deserved", "max", "share", "owed"):
        was, now = getattr(before, field), getattr(after, field)
        absent = "no limit" if field == "max" else "0"
        for resource in sorted(r for r in {*was, *now} if was.get(r) != now.get(r)):
            old, new = (approximate(resource, a[resource]) if resource in a else absent for a in (was, now))
            yield f"{field} of {resource}: {old} -> {new}"
