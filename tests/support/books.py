"""The arithmetic of one tree of queues, as plainly as it can be written. It shares no code with berth."""

from collections import Counter
from fractions import Fraction

ROOT = ""


def asked(pods):
    """What pods request together, without their pod slots."""
    result = Counter()
    for pod in pods:
        result.update(pod.requests)
    del result["pods"]
    return result


def pour(left, have, full, weights):
    while left and (thirsty := [name for name in sorted(have) if have[name] < full[name] and weights[name]]):
        exact = {name: Fraction(left * weights[name], sum(weights[n] for n in thirsty)) for name in thirsty}
        parts = {name: int(exact[name]) for name in thirsty}
        for name in sorted(thirsty, key=lambda n: (parts[n] - exact[n], n))[: left - sum(parts.values())]:
            parts[name] += 1
        for name in thirsty:
            given = min(parts[name], full[name] - have[name])
            have[name] += given
            left -= given
    return left


class Books:
    """`use` and `wanted` map the name of a leaf to a Counter of resources."""

    def __init__(self, queues, pool):
        self.queues, self.pool = {queue.name: queue for queue in queues}, pool
        self.children = {name: [q.name for q in queues if q.parent == name] for name in (ROOT, *self.queues)}

    def path(self, name):
        """From a queue upwards, without the root."""
        return [name, *self.path(self.queues[name].parent)] if name else []

    def below_fork(self, name, other):
        return [level for level in self.path(name) if level not in self.path(other)]

    def promised(self, kind, name, resource):
        """The queue's `guarantee` or `deserved`."""
        written = getattr(self.queues[name], kind) if name else {}
        if resource in written:
            return written[resource]
        return sum(self.promised(kind, child, resource) for child in self.children[name])

    def max(self, name, resource):
        return self.queues[name].max.get(resource, float("inf")) if name else self.pool[resource]

    def judged(self, name, request):
        named = {r for queue in self.queues.values() for r in queue.deserved if "/" in r}
        return (named | set(self.queues[name].deserved)) & set(request) or set(request)

    def used(self, use, name, resource):
        below = self.children[name]
        return sum(self.used(use, child, resource) for child in below) if below else use[name][resource]

    def holds(self, use, name, resource):
        below = self.children[name]
        return sum(self.booked(use, child, resource) for child in below) if below else use[name][resource]

    def booked(self, use, name, resource):
        return max(self.holds(use, name, resource), self.promised("guarantee", name, resource))

    def within_max(self, before, after, name, request):
        """A2."""
        return all(
            self.booked(after, level, r) <= max(self.max(level, r), self.booked(before, level, r))
            for level in (*self.path(name), ROOT)
            for r in request
        )

    def demand(self, wanted, name, resource):
        below = self.children[name]
        amount = sum(self.demand(wanted, c, resource) for c in below) if below else wanted[name][resource]
        return min(max(amount, self.promised("guarantee", name, resource)), self.max(name, resource))

    def shares(self, wanted, *, fairness):
        result = {name: Counter() for name in self.queues}

        def divide(parent, r, left):
            have = dict.fromkeys(self.children[parent], 0)
            guarantee = {name: self.promised("guarantee", name, r) for name in have}
            deserved = {name: self.promised("deserved", name, r) for name in have}
            demand = {name: self.demand(wanted, name, r) for name in have}
            weights = {name: self.queues[name].weights.get(r, self.queues[name].weight) for name in have}
            left = pour(left, have, guarantee, guarantee)
            left = pour(left, have, {name: min(demand[name], deserved[name]) for name in have}, deserved)
            if fairness:
                pour(left, have, demand, weights)
            for name, share in have.items():
                result[name] += {r: share}
                divide(name, r, share)

        for resource, amount in self.pool.items():
            divide(ROOT, resource, amount)
        return result
