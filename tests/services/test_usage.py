"""The arbiter's record of what the queues use, and `berth report`."""

import asyncio
import csv
import time
from types import SimpleNamespace

import pytest

from berth.bus.tasks import cancel
from berth.bus.usage import UsageLog
from berth.core.model.usage import Period, QueueUse
from berth_arbiter import recorder
from tests.support.cli import answer
from tests.support.servers import run_berth
from tests.support.stack import borrowed, pod, recorded, until


@pytest.fixture(autouse=True)
def _brisk(monkeypatch):
    monkeypatch.setattr(recorder, "STEP", 0.05)
    monkeypatch.setattr(recorder, "WRITE_EVERY", 0.05)


async def caught_up(local):
    """The report, once it covers this moment."""
    await local.client.wait_ready()
    now = time.time() + 2 * recorder.STEP

    async def probe():
        usage = await recorded(local.client)
        return usage if usage and usage.until > now else None

    return await until(probe)


async def test_use_is_summed_and_a_victim_counts_once_however_the_advice_changes(local):
    tasks = await local.up(borrowed())
    usage = await caught_up(local)
    one, two = usage.queues["one"], usage.queues["two"]
    figures = (one.owned["cpu"] / 3000, one.borrowed["cpu"] / 1000, two.owned["cpu"] / 1000, two.waited)
    assert figures == pytest.approx([usage.recorded] * 4, abs=1e-4)

    for owner in (None, pod("owner", "two", 4)):
        local.write(owner=owner)
        await local.client.wait_ready()
    await caught_up(local)
    await cancel([tasks["arbiter"]])
    await local.start("arbiter")
    usage = await caught_up(local)
    assert [event.verdict for event in await local.history()] == ["claim", "withdrawn", "claim"]
    assert [(use.victims, use.evicted) for use in usage.queues.values()] == [(1, 0), (0, 0)]


async def test_a_stale_state_leaves_a_gap(local):
    tasks = await local.up(borrowed())
    await caught_up(local)
    await cancel([tasks["sync"]])
    await asyncio.sleep(0.5)
    stopped = time.time()
    await local.start("sync")
    usage = await caught_up(local)
    assert any(start < stopped < end for start, end in usage.gaps[1:])
    assert usage.queues["two"].waited == pytest.approx(usage.recorded, abs=1e-4)


async def test_a_period_ends_with_the_hour_and_loses_no_time(local, monkeypatch):
    hour = time.time() // 3600 * 3600
    clock = iter(hour - 1.5 + step for step in range(10**6))
    monkeypatch.setattr(recorder, "time", SimpleNamespace(time=lambda: next(clock)))
    await local.up(borrowed())

    async def both():
        periods = await UsageLog(local.bus, "default").periods(0)
        return periods if len(periods) == 2 else None

    first, second = await until(both)
    assert (first.start, first.end, first.queues["two"].waited, second.start) == (hour - 1.5, hour, 1.5, hour)


async def test_the_command_shows_hours_and_gaps_and_its_sheet_runs_nothing(local, nats_server):
    words = ("report", "--nats", nats_server.url, "--cluster", "default", "--since", "3h")
    nothing = run_berth(*words)
    assert (nothing.returncode, nothing.stdout) == (3, "")
    use = QueueUse("@root", {"cpu": 7.2e6, "memory": 2**30 * 1800}, {"nvidia.com/gpu": 14400}, 900, 3, 1)
    start = time.time() - 7200
    await UsageLog(local.bus, "default").write(Period(start=start, end=start + 3600, queues={"=1+1;-2": use}))

    report = answer(*words)
    assert report["queues"] == [
        {
            "queue": "=1+1;-2", "parent": "@root", "hoursWaitedWhileOwed": 0.25, "victimPods": 3,
            "evictedPods": 1, "owned": {"cpu": 2, "memory": 0.5}, "borrowed": {"nvidia.com/gpu": 4},
        }
    ]  # fmt: skip
    assert (report["complete"], len(report["gaps"]), report["hoursRecorded"]) == (False, 2, 1)
    sheet = run_berth(*words, "-o", "csv")
    (row,) = csv.DictReader(sheet.stdout.splitlines())
    assert (row["queue"], row["parent"], row["owned cpu (core-hours)"]) == ("'=1+1;'-2", "'@root", "2.0")
    assert (float(row["hoursMissing"]), sheet.stderr.count("no record from")) == (pytest.approx(2), 2)
    table = " ".join(run_berth(*words).stdout.split())
    assert "=1+1;-2 @root 15m00s 3 1" in table and "Gaps: 2h00m in all" in table
