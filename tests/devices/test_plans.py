import pytest
from msgspec.structs import replace

from berth.core.explain.jobs import explain
from berth.core.explain.plans import decide
from berth.core.model.decisions import NO_MEMORY
from berth.core.model.pods import Pod
from berth.core.model.queues import Flavor, FlavorQuota, Queue, Tree
from berth.core.model.selectors import selecting
from berth.core.model.snapshots import Snapshot
from berth.core.state.cluster import Cluster
from berth.manifests.anonymous import anonymous
from tests.support import manifests
from tests.support import resource_claims as dra
from tests.support.model import GPU, NOW
from tests.support.plans import deleted, edited, evicted, outline, reasons
from tests.support.resource_claims import DEVICES, LARGE, LEFT, ask, holder, spec_of, user

QUEUES = [dra.queue("owner", deserved=4), dra.queue("borrower", deserved=0)]


def scene(spec, *parts, queues=QUEUES):
    """The pod `new` of the queue `owner` waits."""
    return dra.state(
        dra.device_class(), dra.template("t", spec), user("new", "owner", made_from="t"), queues, *parts
    )


def plan(cluster, memory=NO_MEMORY, now=NOW):
    return decide(cluster, now, memory)


def used(result):
    return {queue.name: queue.used.get(DEVICES, 0) for queue in result.accounts.queues}


def borrowed():
    held = holder("small", "borrower", "n1", 0), holder("large", "borrower", "n1", 1)
    return scene(spec_of(ask(1, LARGE)), dra.gpu_node("n1", "Sa", "La", "Sa"), *held)


def test_the_hold_lasts_until_the_claim_of_the_victim_is_deallocated():
    cluster = borrowed()
    result = plan(cluster)
    assert outline(result) == ["new claim n1 evicting large"]
    for cluster in (edited(cluster, "large", phase="terminating"), deleted(cluster, "large")):  # noqa: B020
        result = plan(cluster, result.memory, NOW + 10)
        assert outline(result) == ["new claim n1 evicting large"]
    assert outline(plan(cluster.deallocated(), result.memory, NOW + 20)) == ["new start n1"]


def test_no_proof_is_claimed_for_a_gang_that_fits_only_while_its_first_choice_does_not():
    member = {"made_from": "t", "annotations": {"scheduling.k8s.io/group-name": "train"}}
    gang = dra.group("train", 2), [user(name, "owner", **member) for name in "ab"]
    held = [holder(name, "borrower", "n1", i) for i, name in enumerate("xyz")]
    queues = [dra.queue("owner", deserved=8), QUEUES[1]]
    parts = dra.gpu_node("n1", "La", "La", "La"), gang, *held
    cluster = deleted(scene(spec_of([ask("all"), ask(1)]), *parts, queues=queues), "new")
    assert outline(plan(deleted(cluster, "x", "y").deallocated())) == ["train start n1 n1"]
    codes = reasons(plan(cluster), "train")
    assert "no-claim-found" in codes and "no-legal-claim" not in codes


def test_a_claim_that_something_else_keeps_is_not_being_freed():
    kept = dra.claim("kept", spec_of(ask()), "n1", [0])
    result = plan(scene(spec_of(ask()), dra.gpu_node("n1", "La"), kept))
    assert outline(result) == ["new wait"]
    assert "1 held by claim work/kept (1)" in reasons(result, "new")["no-room"].message


def test_a_pod_that_could_take_the_device_of_a_claim_waits():
    others = holder("large", "borrower", "n1", 1), dra.template("any", spec_of(ask()))
    cluster = scene(spec_of(ask(2, LARGE)), dra.gpu_node("n1", "La", "La", "Sa"), *others)
    first = plan(cluster)
    cluster = cluster.updated(dra.state(user("other", "owner", made_from="any")).records())
    assert outline(plan(cluster, first.memory)) == ["new claim n1 evicting large", "other wait"]


def test_a_shared_claim_counts_once_and_is_freed_only_by_all_its_pods():
    shared = dra.claim("both", spec_of(ask()), "n1", [0], ["a", "b"])
    users = [user(name, "borrower", "n1", shares="both") for name in "ab"]
    cluster = scene(spec_of(ask()), dra.gpu_node("n1", "La"), shared, users)
    assert (
        used(plan(deleted(cluster, "new")))
        == used(plan(deleted(cluster, "new", "a")))
        == {"owner": 0, "borrower": 1}
    )
    assert evicted(plan(cluster)) == ["a", "b"]
    assert outline(plan(edited(cluster, "b", preemptible=False))) == ["new wait"]


@pytest.mark.parametrize("request_", [ask(), ask(1, LARGE)], ids=["any", "large"])
@pytest.mark.parametrize(
    "sharer",
    [user("train", "borrower", shares="c"), dra.job_of((1, user("p", shares="c")), queue="borrower")],
    ids=["pod", "job-without-pods"],
)
def test_a_pod_does_not_join_a_claim_that_is_being_freed_for_another(request_, sharer):
    held = dra.claim("c", spec_of(ask()), "n1", [0], ["old"]), user("old", "borrower", "n1", shares="c")
    cluster, memory = scene(spec_of(request_), dra.gpu_node("n1", "La"), *held, sharer), NO_MEMORY
    for state in (cluster, edited(cluster, "old", phase="terminating"), deleted(cluster, "old")):
        result = plan(state, memory)
        assert outline(result) == ["new claim n1 evicting old", "train wait"]
        memory = result.memory
    assert outline(plan(state.deallocated(), memory)) == ["new start n1", "train wait"]
    assert outline(plan(deleted(edited(cluster, "old", phase="terminating"), "new"))) == ["train start n1"]


def test_a_gang_that_shares_a_claim_goes_to_one_node():
    nodes = dra.gpu_node("n1", "La", cpu=1), dra.gpu_node("n2", "La", cpu=2)
    gang = dra.job_of((2, user("p", shares="c")), queue="owner")
    pods = [user(n, shares="c", annotations={"scheduling.k8s.io/group-name": "train"}) for n in "ab"]
    for job in ([dra.group("train", 2), *pods], gang):
        result = plan(dra.state(dra.device_class(), *nodes, dra.claim("c", spec_of(ask())), QUEUES, job))
        assert outline(result) == ["train start n2 n2"]
        assert result.accounts.queues[1].demand[DEVICES] == 1


def test_a_pod_that_has_its_devices_but_no_node_yet_keeps_them():
    claim = dra.claim("early-gpu", spec_of(ask()), "n2", [0], ["early"])
    early = user("early", "borrower", made_from="t", made="early-gpu")
    cluster = scene(spec_of(ask()), manifests.node("n1", cpu=1), dra.gpu_node("n2", "La"), claim, early)
    assert sorted(outline(plan(cluster))) == ["early start n2", "new wait"]


def test_a_job_with_devices_that_are_not_modelled_evicts_nobody():
    published = dra.resource_slice("n1", dra.devices("La", consumesCounters=[{}]))
    result = plan(
        scene(spec_of(ask()), manifests.node("n1", cpu=8), published, holder("old", "borrower", "n1", 0))
    )
    assert outline(result) == ["new wait"]
    assert "shared counters" in reasons(result, "new")["not-modelled"].message


def test_a_pool_that_is_being_published_again_closes_its_node_and_rejects_nobody():
    published = dra.resource_slice("n1", dra.devices("La", "La"), count=2)
    cluster = scene(
        spec_of(ask()), manifests.node("n1", cpu=8), published, holder("old", "borrower", "n1", 0)
    )
    assert outline(plan(cluster)) == ["new wait"]


@pytest.mark.parametrize(
    ("limits", "free", "expected"),
    [
        ({"deserved": 2}, False, "new claim n1 evicting old"),
        ({"deserved": 1}, False, "new wait"),
        ({"max": 2}, True, "new start n1"),
        ({"max": 1}, True, "new wait"),
    ],
)
def test_a_queue_must_allow_the_most_that_a_pod_may_get(limits, free, expected):
    parts = (
        dra.gpu_node("n1", "Sa", "Sa"),
        dra.gpu_node("n2", "La", cpu=0),
        [] if free else holder("old", "borrower", "n1", 0),
    )
    cluster = scene(
        spec_of([ask(1, LARGE), ask(2)]), *parts, queues=[dra.queue("owner", **limits), QUEUES[1]]
    )
    assert outline(plan(cluster)) == [expected]


def test_claims_and_plain_requests_count_under_the_extended_name_in_each_flavor():
    nodes = [dra.gpu_node(name, "La", "La", labels={"model": name}) for name in ("n1", "n2")]
    plain = manifests.pod("plain", labels={"berth.dev/queue": "a"}, gpu=1)
    cluster = dra.state(
        dra.device_class(extendedResourceName=GPU), *nodes, holder("old", "a", "n1", 0), plain
    )
    tree = Tree("default", flavors=tuple(Flavor(name, selecting({"model": name})) for name in ("n1", "n2")))
    result = plan(
        cluster.updated([tree, Queue("a", flavors=(FlavorQuota("n1", max={GPU: 1}), FlavorQuota("n2")))])
    )
    assert outline(result) == ["plain start n2"]
    assert {r: n for r, n in result.accounts.queues[0].used.items() if GPU in r} == {GPU: 1, f"{GPU}@n1": 1}


def test_the_claim_that_the_scheduler_makes_for_a_plain_request_is_not_counted_again():
    status = {"extendedResourceClaimStatus": {"resourceClaimName": "made"}}
    plain = manifests.pod(
        "plain", "n1", labels={"berth.dev/queue": "borrower"}, status=status, **{DEVICES: 1}
    )
    cluster = scene(
        spec_of(ask(1, LARGE)),
        dra.gpu_node("n1", "Sa", "La"),
        plain,
        dra.claim("made", spec_of(ask()), "n1", [1], ["plain"]),
    )
    assert used(plan(deleted(cluster, "new")))["borrower"] == 1
    assert outline(plan(cluster)) == ["new claim n1 evicting plain"]


def test_a_request_that_no_device_satisfies_is_rejected_with_its_selector():
    [decision] = plan(scene(spec_of(ask(1, LARGE)), dra.gpu_node("n1", "Sa"))).decisions
    assert decision.verdict == "reject"
    assert (decision.reasons[0].figures["selector"], decision.reasons[0].figures["deviceRequest"]) == (
        LARGE,
        "r0",
    )


def test_an_explanation_names_the_holder_and_what_would_help():
    answer = explain(edited(borrowed(), "large", preemptible=False), "work/new", NOW, NO_MEMORY)
    text = repr(answer)
    assert "1 matching, 0 free, 1 held by work/large (1)" in text
    assert "Let job work/large finish" in text
    assert "Add 1 node like n1" in text


def test_an_anonymous_snapshot_decides_alike_and_keeps_no_attribute():
    held = [holder(f"old-{i}", "borrower", "n1", i) for i in range(3)]
    cluster = scene(spec_of(ask(2, LARGE), same_root=True), dra.gpu_node("n1", "La", "Sb", "Lb", "Lb"), *held)
    saved = anonymous(Snapshot(cluster="c", time=NOW, records=tuple(cluster.records())))
    restored = Cluster().updated(saved.records)
    [decision] = plan(restored).decisions
    assert evicted(plan(cluster)) == ["old-2"]
    assert decision.evict == (max(key for key, pod in restored.of(Pod).items() if pod.node),)
    assert not [word for word in ("80Gi", "example", "root", "index") if word in repr(saved)]


@pytest.mark.parametrize(
    ("request_", "moves"),
    [
        pytest.param(ask(), {"work/old": "n2"}, id="any-device"),
        pytest.param(ask(1, LEFT), {}, id="chooses"),
        pytest.param(ask(2), {}, id="template-asks-for-more-now"),
        pytest.param(None, {}, id="template-has-gone"),
    ],
)
def test_a_pod_moves_only_if_a_count_of_devices_serves_its_replacement(request_, moves):
    nodes = dra.gpu_node("n1", "La"), dra.gpu_node("n2", "Sa", "Sb")
    held = holder("old", "owner", "n1", 0), holder("other", "owner", "n2", 1)
    template = [dra.template("deleted", spec_of(request_))] if request_ else []
    cluster = scene(spec_of(ask(1, LARGE)), *nodes, *held, template)
    old = replace(cluster.of(Pod)["work/old"], movable=True, owner="ReplicaSet/work/old")
    assert plan(cluster.updated([old])).decisions[0].moves == moves


def test_a_cluster_queue_that_does_not_cover_a_class_gets_none_of_its_devices():
    objects = manifests.flavor("any"), manifests.kueue_holder("ClusterQueue", "a", {"any": (8,)})
    cluster = dra.state(dra.device_class(extendedResourceName=GPU), dra.gpu_node("n1", "La"), *objects)
    assert cluster.of(Queue)["a"].max[GPU] == 0
