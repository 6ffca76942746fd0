"""The state that a command works on in its own process."""

import time
from argparse import Namespace
from collections.abc import Sequence
from typing import NamedTuple

from berth.manifests.load import load_cluster

from berth.core.model.cluster import Cluster
from berth.core.model.decisions import NO_MEMORY, Memory
from berth.core.model.policies import Problem
from berth_cli.output import Origin
from berth_cli.status import UsageError
from berth_cli.text import note


class State(NamedTuple):
    cluster: Cluster
    memory: Memory
    now: float
    origin: Origin


def load_state(args: Namespace) -> State:
    if not args.file:
        raise UsageError("give the cluster's state with -f, or the bus with --nats or BERTH_NATS_URL")
    return read_files(args.file, args.cluster or "default")


def read_files(paths: Sequence[str], name: str) -> State:
    loaded = load_cluster(paths, name)
    for warning in loaded.warnings:
        note("warning", warning)
    unread = sorted(problem.message for problem in loaded.cluster.of(Problem).values())
    origin = Origin(name, tuple(unread), dict(sorted(loaded.skipped.items())))
    return State(loaded.cluster, NO_MEMORY, time.time(), origin)


def with_fairness(state: State, fairness: str | None) -> State:
    from berth.core.queues import tree

    return state._replace(cluster=tree.with_fairness(state.cluster, fairness == "on")) if fairness else state
