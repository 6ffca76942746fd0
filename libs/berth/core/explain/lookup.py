"""The jobs that a name stands for."""

from berth.core.capacity.quotas import counts_pods, quotas_of, usage
from berth.core.model.phrases import some
from berth.core.model.pods import Group, Owner, Pod
from berth.core.model.quantities import approximate
from berth.core.session.cooldowns import controllers
from berth.core.state.cluster import Cluster
from berth.core.state.jobs import Job


def find_jobs(cluster: Cluster, name: str) -> tuple[str, list[Job]]:
    """The id of a job, and that job; or the id of a controller, and the jobs of its pods.

    `name` is `[[KIND/]NAMESPACE/]NAME`, of a job, a pod or a controller. Raises LookupError.
    """

    def meant(object_id: str) -> bool:
        return f"/{object_id}".endswith(f"/{name}")

    if name in cluster.jobs:
        return name, [cluster.jobs[name]]
    found = {job.id: [job] for job in cluster.jobs.values() if meant(job.id)}
    if not found and (pod := cluster.of(Pod).get(name.removeprefix("Pod/"))) and pod.job_id in cluster.jobs:
        return pod.job_id, [cluster.jobs[pod.job_id]]
    for job in () if found else cluster.jobs.values():
        if owner := next(filter(meant, controllers(cluster, job.owner)), None):
            found.setdefault(owner, []).append(job)
    if len(found) > 1:
        raise LookupError(f"{name} could be any of {some(sorted(found), 5)}; name one in full")
    if found:
        return found.popitem()
    known = [*cluster.of(Owner), *(group.job for group in cluster.of(Group).values())]
    if idle := min(filter(meant, known), default=""):
        raise LookupError(
            f"{idle} has no pod that runs or waits in cluster {cluster.name}: it has finished, is suspended, "
            f"or its controller has made none.{_quotas(cluster, idle)} "
            "`berth estimate` says whether its pods would fit"
        )
    bare, pods = "/" + name.rpartition("/")[2], cluster.of(Pod)
    like = sorted({each for each in (*cluster.jobs, *known) if each.endswith(bare)})
    like = like or sorted(key for key in pods if key.endswith(bare) and pods[key].job_id in cluster.jobs)
    hint = f"; did you mean {some(like)}?" if like else ""
    raise LookupError(f"no job or pod named {name} runs or waits in cluster {cluster.name}{hint}")


def _quotas(cluster: Cluster, object_id: str) -> str:
    """The state has no template of a controller that is no gang, so its pods cannot be tried on them."""
    entries = [
        (used[key] / hard if hard else 1, quota.name, key, hard - min(used[key], hard), hard)
        for quota in quotas_of(cluster, object_id.split("/")[1])
        for used in [usage(cluster, quota)]
        for key, hard in quota.hard.items()
        if counts_pods(key)
    ]
    phrases = [
        f"{approximate(key, left)} of {approximate(key, hard)} {key} in {name}"
        for _, name, key, left, hard in sorted(entries, reverse=True)
    ]
    return (
        f" A ResourceQuota may refuse its pods: its namespace has left {some(phrases, 6)}." if phrases else ""
    )
