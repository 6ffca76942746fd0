"""The faults, and their seeded order. Each touches only the processes and folders of its own run.

A long run injects each kind once on its own. All other faults come in rounds of about seven, each less
than 0.3 s after the last is in place. A slow link takes 0.5 s each way, and the clock jumps a year.
"""

import random
import re
import shutil
import signal
import subprocess
import time
from functools import partial

from tests.chaos.checker import YEAR, Loss
from tests.support.servers import HOST, eventually, get_json, program
from tests.support.stack import freeze, thaw

SERVICES = ("sync", "estimator", "queues", "arbiter")
DATA_LOSS, KILL_ARBITER, CLOCK_JUMP = "lose the bus's data", "kill arbiter", "jump the clock"
_FIRST = {DATA_LOSS: -2, KILL_ARBITER: -1}  # in a round, which waits for the right moment for them
_TO_A_SERVICE = ("kill", "freeze", "partition", "slow down")
_RIVALS = (
    ("kill the NATS leader", "partition the NATS leader", "restart the bus", DATA_LOSS, "fill the store"),
    ("restart the API server", "compact the watch history", "stall the watches", "cut sync off the API"),
    (CLOCK_JUMP,),
    ("kill gateway", "freeze gateway"),
    *([f"{verb} {service}" for verb in _TO_A_SERVICE] for service in SERVICES),
)
KINDS = tuple(kind for kinds in _RIVALS for kind in kinds)
_SLOW = 0.5  # seconds, in each direction


def schedule(seed, count):
    """Rounds of faults that overlap, dealt so that none undoes another. Every kind comes up."""
    chance = random.Random(seed)
    rounds = [[kind] for kind in KINDS if count > len(KINDS)]  # each on its own, to time it
    while sum(map(len, rounds)) < count:
        deck = [[] for _ in (_TO_A_SERVICE if rounds else max(_RIVALS, key=len))]
        for kinds in _RIVALS:
            dealt = min(len(kinds), len(deck))
            for hand, kind in zip(chance.sample(deck, dealt), chance.sample(kinds, dealt), strict=True):
                hand.append(kind)
        for hand in deck:
            if sum(map(len, rounds)) < count:
                rounds.append(sorted(hand, key=lambda kind: _FIRST.get(kind, chance.random())))
    chance.shuffle(rounds)
    return rounds


class Havoc:
    """`mend` brings back what has no standby. `restore` brings back the rest, once berth has recovered."""

    def __init__(self, plane, components, rig, listeners, evidence, seed):
        self._plane, self._components, self._rig, self._pods = plane, components, rig, rig.pods
        self._listeners, self._evidence = listeners, evidence
        self._random = random.Random(seed)
        self._to_mend, self._to_restore = [], []
        self._targets, self._deposed = {}, set()  # of this round, by service
        verbs = zip(_TO_A_SERVICE, (self._kill, self._freeze, self._partition, self._slow_down), strict=True)
        self._faults = {
            "partition the NATS leader": self._partition_nats_leader,
            "fill the store": self._fill_store,
            "stall the watches": self._stall_watches,
            "cut sync off the API": self._cut_sync_off,
            CLOCK_JUMP: partial(rig.set_clock, YEAR),
            "kill the NATS leader": self._kill_nats_leader,
            "restart the bus": self._restart_bus,
            DATA_LOSS: self._lose_data,
            "restart the API server": self._restart_apiserver,
            "compact the watch history": self._compact,
            "kill gateway": partial(self._kill, "gateway"),
            "freeze gateway": self._freeze_gateway,
            **{f"{verb} {service}": partial(how, service) for verb, how in verbs for service in SERVICES},
        }

    def inject(self, kind):
        self._faults[kind]()

    def mend(self):
        while self._to_mend:
            self._to_mend.pop(0)()

    def replaced(self):
        """Whether every leader with a bad link has given way."""
        return all(self._leader(service) is not self._targets[service] for service in self._deposed)

    def restore(self):
        """Returns once every process is ready again, and fails if one has ended by itself."""
        self._targets, self._deposed = {}, set()
        while self._to_restore:
            self._to_restore.pop()()
        for pods in self._pods.values():
            for pod in pods:
                pod.until(partial(pod.probe, "startupProbe") if pods is self._pods["nats"] else pod.probe, 90)

    def _leader(self, service):
        """The one that last took the lease and kept it; of replicas that share the load, any."""
        pods = self._random.sample(self._pods[service], len(self._pods[service]))
        return max(pods, key=lambda pod: _leading_since(pod.output()))

    def _target(self, service):
        """The same for a whole round, so that the other replica stays healthy."""
        return self._targets.setdefault(service, self._leader(service))

    def _last(self, seconds, mend):
        """The fault's own length."""
        until = time.monotonic() + seconds
        self._to_mend += [lambda: time.sleep(max(0, until - time.monotonic())), mend]

    def _kill(self, service):
        self._target(service).restart(signal.SIGKILL)  # the new process must wait for the lease too

    def _freeze(self, service):
        freeze(pod := self._target(service))
        self._to_restore.append(partial(thaw, pod))

    def _freeze_gateway(self):
        (pod,) = self._pods["gateway"]
        freeze(pod)
        self._last(3, partial(thaw, pod))  # past the webhook's timeout

    def _bad_link(self, links, service):
        link = links[self._target(service)]
        self._deposed |= {service} - {"estimator"}
        self._to_restore.append(link.heal)
        return link

    def _partition(self, service):
        self._bad_link(self._rig.to_bus, service).cut = True

    def _slow_down(self, service):
        self._bad_link(self._rig.to_bus, service).delay = _SLOW

    def _cut_sync_off(self):
        self._bad_link(self._rig.to_apiserver, "sync").cut = True

    def _stall_watches(self):
        """Of both syncs, so that no standby helps."""
        links = self._rig.to_apiserver.values()
        eventually(lambda: sum(link.stall_open_watches() for link in links), what="open watch")
        self._to_restore += [link.heal for link in links]

    def _fill_store(self):
        self._rig.fill_store()
        self._last(6, self._rig.empty_store)  # past the leases

    def _nats_leader(self):
        """Of the stream that holds the leases and the ledger, or of the one that holds the decisions."""
        stream = self._random.choice(["KV_berth_v1_default", "berth_v1_decisions_default"])
        return stream, eventually(lambda: next((p for p in self._pods["nats"] if _leads(p, stream)), None))

    def _kill_nats_leader(self):
        _, pod = self._nats_leader()
        pod.stop(signal.SIGKILL)
        self._to_restore.append(pod.start)

    def _partition_nats_leader(self):
        """From its peers, until they have elected another. Its clients stay with it."""
        stream, pod = self._nats_leader()
        peers = [peer for peer in self._pods["nats"] if peer is not pod]
        self._to_mend.append(
            lambda: eventually(lambda: any(_leads(p, stream) for p in peers), 90, "election")
        )
        for link in self._rig.to_peers[pod]:
            link.cut = True
            self._to_mend.append(link.heal)

    def _restart_bus(self):
        for pod in self._pods["nats"]:
            pod.child.kill()
        for pod in self._pods["nats"]:
            pod.child.wait()
            self._to_mend.append(pod.start)

    def _lose_data(self):
        unread_since, now = self._listeners.read_until(), time.time()
        self._restart_bus()
        for pod in self._pods["nats"]:
            shutil.rmtree(pod.log.parent / "data" / "jetstream")
        self._to_mend.insert(0, lambda: self._evidence.losses.append(Loss(now, time.time(), unread_since)))

    def _restart_apiserver(self):
        """Its clients go with it, as on a reboot; otherwise they would back off for up to a minute."""
        for process in (self._plane.apiserver, *self._components):
            process.stop(signal.SIGKILL)
            self._to_mend.append(process.start)

    def _compact(self):
        """Only a watch that has to resume can find its history gone, so the API server is down meanwhile."""
        self._restart_apiserver()
        etcdctl = [program("etcdctl"), f"--endpoints={self._plane.etcd_url}"]
        for _ in range(2):
            written = subprocess.check_output([*etcdctl, "put", "tick", "", "-w", "json"], text=True)
        subprocess.check_output([*etcdctl, "compact", re.search(r'"revision":(\d+)', written)[1]])


def _leading_since(log):
    """The start of the line that says so, which sorts by time. Empty if the process has stood by since."""
    terms = re.findall(r"^(.*) (leads|stands by for) cluster", log, re.M)
    return terms[-1][0] if terms and terms[-1][1] == "leads" else ""


def _leads(pod, stream):
    monitor = f"http://{HOST}:{pod.ports['monitor']}"
    state = get_json(f"{monitor}/jsz?accounts=true&streams=true")
    streams = (s for account in state.get("account_details", ()) for s in account.get("stream_detail", ()))
    leaders = {s.get("cluster", {}).get("leader") for s in streams if s["name"] == stream}
    return get_json(f"{monitor}/varz")["server_name"] in leaders
