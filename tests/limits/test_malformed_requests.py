"""Whatever JSON a caller sends, the gateway answers or refuses. It never fails."""

import json
from random import Random

import aiohttp
import pytest

from berth_gateway.settings import Address
from tests.support.damage import damaged, spoilt
from tests.support.gateway import gateway
from tests.support.servers import HOST, free_port
from tests.support.stack import node, pod, queue

POD = pod("p", "q", 1)
TASK = {"UID": "1", "Pod": POD}
NODES = {"Pod": POD, "Nodes": {"items": [node("n1", 1)]}}
JOB = {"Namespace": "a", "Name": "g", "CreationTimestamp": "2026-01-01T00:00:00Z"}
REVIEW = {"uid": "1", "operation": "CREATE", "namespace": "a"}
REQUESTS = {
    "kube-scheduler/filter": NODES,
    "kube-scheduler/prioritize": {"Pod": POD, "NodeNames": ["n1"]},
    "kube-scheduler/preempt": {"Pod": POD, "NodeNameToMetaVictims": {"n1": {"Pods": [{"UID": "2"}]}}},
    "volcano/enqueue": {"job": JOB},
    "volcano/predicate": {"task": TASK, "node": {"Name": "n1"}},
    "volcano/reclaimable": {"evictor": TASK, "evictees": [{"UID": "2"}]},
    "admission/pods": {"request": REVIEW | {"object": POD}},
    "admission/queues": {"request": REVIEW | {"object": queue("q", 1), "oldObject": queue("q", 2)}},
    "page/estimate": {"manifest": "components: [{name: main, replicas: 1, requests: {cpu: 1}}]"},
}


@pytest.mark.parametrize("route", REQUESTS)
async def test_a_request(route):
    """There is no bus, so the page answers a sound question with 503."""
    rng, statuses, sample = Random(0), set(), REQUESTS[route]
    async with gateway(webhook=Address(HOST, free_port())) as served, aiohttp.ClientSession() as session:
        url = f"http://{served.webhook if route.startswith('admission') else served.http}/v1/{route}"
        for _ in range(300):
            text = json.dumps(spoilt(rng, sample)) if rng.random() < 0.7 else damaged(rng, json.dumps(sample))
            data = text.encode(errors="surrogatepass")
            async with session.post(url, data=data, headers={"Content-Type": "application/json"}) as response:
                assert response.status != 500, text[:500]
                statuses.add(response.status)
    assert statuses == {400, 503 if route.startswith("page") else 200}
