"""Jobs from a CSV file: berth's own columns, or those of Alibaba's openb pod list."""

import math
import re
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from berth.core.model.constraints import Constraints, Together
from berth.core.model.pods import USER_LABEL, Pod
from berth.core.model.quantities import CPU, MEMORY, PODS, Resources, is_extended
from berth.core.model.selectors import Requirement
from berth.manifests import marks, topology
from berth.manifests.errors import FieldError, InputError, warn
from berth.manifests.objects import Meta
from berth.manifests.values import quantity
from berth.simulation.readers import sheet
from berth.simulation.readers.cells import Arrivals, flag, integer, plain, seconds
from berth.simulation.trace import Submission, gang

GPU_MODEL = "alibabacloud.com/gpu-card-model"

_Cells = Mapping[str, str]
_OWN_KEY, _OPENB_KEY = ("arrival", "duration"), ("creation_time", "deletion_time")
_SHARED = ("name", "namespace", "queue")
_SIZES = ("pods", "minimum", CPU, MEMORY, "gpu")
_OWN = (*_OWN_KEY, *_SIZES, "priority", "preemptible", "grace", "within", "slice", "movable", "user", "limit")
_OPENB = (*_OPENB_KEY, "scheduled_time", "cpu_milli", "memory_mib", "num_gpu", "gpu_spec", "qos")
_OPENB_UNUSED = ("gpu_milli", "pod_phase")
_NUMBERS = (*_OWN_KEY, CPU, MEMORY, "grace", "limit", *_OPENB_KEY, "scheduled_time")
_POINT, _GROUPED = re.compile(r"\d*\.\d+\D*"), re.compile(r"[1-9]\d{0,2}\.\d{3}\D*")
_QOS = {"be": 0, "burstable": 1, "guaranteed": 2, "ls": 2}
_MOST_PODS = 100_000
_LARGEST_REQUEST = 2**54


def read(path: str, gpu: str) -> tuple[list[Submission], bool]:
    """The jobs, and whether the file has a queue column."""
    columns, lines, delimiter = sheet.read(path, [_OWN_KEY, _OPENB_KEY])
    rows = list(lines)
    own = set(_OWN_KEY) <= set(columns)
    known = (*_SHARED, *(_OWN if own else (*_OPENB, *_OPENB_UNUSED)))
    if unknown := [c for c in columns if c and c not in known and not (own and is_extended(c))]:
        warn(f"{path}: ignored the columns {', '.join(unknown)}; the known ones are {', '.join(known)}")
    if delimiter == ";":
        _check_points(rows, {c for c in columns if c in _NUMBERS or (own and is_extended(c))})
    arrivals, jobs = Arrivals(), list[Submission]()
    for origin, cells in rows:
        try:
            name = f"{_name(cells, 'namespace', 'default')}/{_name(cells, 'name', f'job-{len(jobs) + 1}')}"
            job = _own(name, cells, gpu, arrivals) if own else _openb(name, cells, gpu)
        except FieldError as error:
            raise InputError(f"{origin}: column {error}") from None
        jobs.append(job._replace(origin=origin))
    if own and _like_serial_dates([job.arrival for job in jobs]):
        warn(f"{path}: column arrival: read as seconds; if these are dates, write them as 2026-01-31 12:00")
    return jobs, "queue" in columns


def _check_points(rows: list[sheet.SheetRow], numbers: set[str]) -> None:
    """Where spreadsheets write semicolons, a point groups thousands. A cell such as 0.5 shows otherwise."""
    cells = [(origin, *cell) for origin, row in rows for cell in row.items() if cell[0] in numbers]
    pointed = [cell for cell in cells if _POINT.fullmatch(cell[2])]
    if pointed and all(_GROUPED.fullmatch(text) for *_, text in pointed):
        origin, column, text = pointed[0]
        warn(f"{origin}: column {column}: {text!r} is read as a fraction; write thousands without a point")


def _like_serial_dates(arrivals: list[float]) -> bool:
    """A spreadsheet keeps a date as days since 1900, and saves that number if the cell has no format."""
    return any(time % 1 for time in arrivals) and all(36_000 < time < 60_000 for time in arrivals)


def _own(name: str, cells: _Cells, gpu: str, arrivals: Arrivals) -> Submission:
    arrival, duration = _needed(cells, "arrival", arrivals.read), _needed(cells, "duration", seconds)
    count = integer(cells.get("pods", "1"), "pods", 1, _MOST_PODS)
    pod = Pod(
        "",
        "",
        _requests(cells, gpu),
        labels={USER_LABEL: cells["user"]} if "user" in cells else {},
        queue=cells.get("queue", ""),
        priority=integer(cells["priority"], "priority", -(2**31)) if "priority" in cells else None,
        preemptible=flag(cells["preemptible"], "preemptible") if "preemptible" in cells else None,
        grace=round(seconds(cells.get("grace", "30"), "grace")),
        movable=flag(cells["movable"], "movable") if "movable" in cells else None,
        limit=marks.limit(math.ceil(seconds(cells["limit"], "limit"))) if "limit" in cells else 0,
    )
    minimum = integer(cells.get("minimum", str(count)), "minimum", 1, count)
    job, (within, together) = gang(name, arrival, duration, [pod] * count, minimum), _topology(cells)
    return job._replace(groups=tuple(replace(g, within=within, together=together) for g in job.groups))


def _topology(cells: _Cells) -> tuple[str, tuple[Together, ...]]:
    """The cells say what the annotations of the same names do."""
    names = {topology.WITHIN: "within", topology.SLICE: "slice"}
    meta = Meta(annotations={key: cells[column] for key, column in names.items() if column in cells})
    try:
        return topology.within(meta), topology.of_job(meta)
    except FieldError as error:
        raise FieldError(names[error.field], error.cause) from None


def _requests(cells: _Cells, gpu: str) -> Resources:
    requests: Resources = {}
    for column, text in cells.items():
        resource = gpu if column == "gpu" else column
        if resource in requests:
            raise FieldError(column, f"another column gives {resource} too")
        if is_extended(resource):
            requests[resource] = integer(text, column) if resource == gpu else _amount(resource, text)
        elif resource in (CPU, MEMORY):
            requests[resource] = _amount(resource, text)
    if 0 < requests.get(MEMORY, 0) < 2**20:
        raise FieldError(MEMORY, f"{cells[MEMORY]!r} is less than a mebibyte; write a unit, as in 16Gi")
    return _sized(requests, f"{CPU}, {MEMORY} or gpu")


def _amount(resource: str, text: str) -> int:
    return min(quantity(resource, plain(text, resource), resource), _LARGEST_REQUEST)


def _openb(name: str, cells: _Cells, gpu: str) -> Submission:
    """A pod runs from its scheduling, or else its creation, to its deletion. A part of a GPU takes one."""
    created, deleted = (_needed(cells, column, seconds) for column in _OPENB_KEY)
    started = seconds(cells["scheduled_time"], "scheduled_time") if "scheduled_time" in cells else created
    if deleted < started:
        raise FieldError("deletion_time", f"{cells['deletion_time']} is before the pod's start")
    sizes = ((CPU, "cpu_milli", 1), (MEMORY, "memory_mib", 2**20), (gpu, "num_gpu", 1))
    requests = {resource: integer(cells.get(column, "0"), column) * unit for resource, column, unit in sizes}
    qos, models = cells.get("qos", "BE"), tuple(filter(None, cells.get("gpu_spec", "").split("|")))
    if qos.lower() not in _QOS:
        raise FieldError("qos", f"{qos[:60]!r} is not one of BE, Burstable, Guaranteed and LS")
    pod = Pod(
        "",
        "",
        _sized(requests, "cpu_milli, memory_mib or num_gpu"),
        labels={"qos": qos},
        constraints=Constraints((Requirement(GPU_MODEL, "In", models),) if models else ()),
        queue=cells.get("queue", ""),
        priority=_QOS[qos.lower()],
    )
    return gang(name, created, deleted - started, [pod], 1)


def _sized(requests: Resources, columns: str) -> Resources:
    if not any(requests.values()):
        raise FieldError(columns, "the job requests nothing")
    return {resource: amount for resource, amount in requests.items() if amount} | {PODS: 1}


def _needed(cells: _Cells, column: str, parse: Callable[[str, str], float]) -> float:
    if column not in cells:
        raise FieldError(column, "empty")
    return parse(cells[column], column)


def _name(cells: _Cells, column: str, default: str) -> str:
    if "/" in (name := cells.get(column, default)):
        raise FieldError(column, f"{name[:60]!r} may not contain /")
    return name
