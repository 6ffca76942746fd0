"""R8: the life of a hold, from the plan that makes it until its pods are bound or it expires."""

from typing import NamedTuple

from msgspec.structs import replace

from berth.core.model.cluster import Cluster
from berth.core.model.decisions import CoolDown, Decision, Hold, Memory, Victim
from berth.core.model.pods import Pod
from berth.core.model.queues import Queue
from berth.core.queues.accounts import held_pods
from berth.core.reclaim.cooldowns import begin, owners
from berth.core.reclaim.protection import Candidate
from berth.core.reclaim.session import Session

SLACK = 120
"""Seconds for which room is held beyond the victims' longest grace period."""


class Review(NamedTuple):
    standing: list[Hold]
    lapsed: list[
        Hold
    ]  # advice that nobody took in time: it keeps its room only if its turn still comes first
    cool_downs: dict[str, CoolDown]


def new_hold(session: Session, decision: Decision, victims: list[list[Candidate]]) -> Hold:
    """The session must already be without the victims."""
    cluster, now = session.cluster, session.now
    named = tuple(
        Victim(
            v.pod.key,
            v.pod.node,
            "" if session.running(v.job) else v.job.id,
            owners(cluster, v.job),
            v.pod.grace,
        )
        for unit in victims
        for v in unit
    )
    nodes = set(decision.placement.values()) if decision.verdict == "claim" else ()
    leaving = (pod.grace for node in nodes for pod in cluster.pods_on(node) if pod.phase == "terminating")
    return Hold(decision, now + max([0, *(victim.grace for victim in named), *leaving]) + SLACK, named)


def review(cluster: Cluster, memory: Memory, now: float) -> Review:
    """Notes the victims that have gone, starts cool-downs, and sorts out the holds whose time is up."""
    standing, lapsed, cooling = [], [], list[str]()
    for hold in memory.holds:
        went = [v for v in hold.victims if not v.gone and still_running(cluster, hold, v) is None]
        evicted = [v for v in went if (pod := cluster.of(Pod).get(v.pod)) is None or pod.phase != "succeeded"]
        cooling += [owner for victim in evicted for owner in victim.owners]
        if evicted:
            victims = tuple(
                replace(victim, gone=True) if victim in evicted else victim for victim in hold.victims
            )
            restart = now + max(victim.grace for victim in victims) + SLACK
            hold = replace(hold, victims=victims, expires=hold.expires if hold.acted else restart)
        job = cluster.waiting.get(hold.decision.job_id)
        if job is None:
            continue
        if now < hold.expires:
            standing.append(hold)
        elif hold.acted or not is_advice(cluster, hold):
            cooling += owners(cluster, job) if held_pods(cluster, [hold]) else ()
        else:
            lapsed.append(hold)
    return Review(standing, lapsed, begin(memory.cool_downs, cooling, now))


def is_advice(cluster: Cluster, hold: Hold) -> bool:
    queue = cluster.of(Queue).get(hold.decision.queue)
    return queue is None or queue.mode == "advise"


def still_running(cluster: Cluster, hold: Hold, victim: Victim) -> Pod | None:
    pod = None if victim.gone else cluster.of(Pod).get(victim.pod)
    same = pod and (pod.phase, pod.node, pod.uid) == (
        "active",
        victim.node,
        hold.decision.uids.get(victim.pod, ""),
    )
    return pod if same else None


def with_holds(cluster: Cluster, memory: Memory) -> Cluster:
    """The cluster with held room taken, so that an estimate does not promise it again."""
    return cluster.updated(replace(pod, node=node) for _, pod, node in held_pods(cluster, memory.holds))
