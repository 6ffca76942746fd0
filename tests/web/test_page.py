"""The page in Chromium, on the running services."""

import asyncio
import json
import re

from berth.bus.tasks import cancel
from berth_gateway.settings import SecretFiles
from tests.support.gateway import gateway
from tests.support.servers import BERTH, Process, eventually, get_json
from tests.support.stack import borrowed, node, pod, queue, write

MARKUP = "<img src=x onerror=alert(1)><b>&amp;"


def job(cpu, name="ask"):
    template = {"spec": pod("any", "any", cpu)["spec"]}
    content = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}}
    return json.dumps(content | {"spec": {"template": template}})


async def test_berth_up_shows_a_claim_without_a_reload_and_links_its_trace(tab, jaeger, tmp_path):
    objects = borrowed()
    owner, folder = objects.pop("owner"), write(tmp_path / "cluster", **objects)
    command = [BERTH, "up", "-f", folder, "--jaeger", f"{jaeger.url}/"]
    with Process(command, tmp_path / "up.log", jaeger.exporter | {"TMPDIR": str(tmp_path)}) as up:
        told = await asyncio.to_thread(up.until, lambda: re.search(r"page is at (\S+)", up.output()), 90)
        await tab.open(told[1])
        await tab.shows("#claims", "No claims yet")
        await tab.shows("#waiting", "No job is waiting")
        await tab.run("window.untouched = true")

        write(folder, owner=owner)
        claim = await tab.shows(".timeline", "default/owner open")
        assert "queue two" in claim and "default/borrower · 1 pod" in claim
        await tab.shows("#waiting", "default/owner claims room queue two · 1 pod · 4 cpu")
        await tab.shows("#summary", "Open claims 1 1 pod must leave")

        write(folder, borrower=None)
        await tab.shows(".timeline", "default/owner victims left")
        await tab.shows("#waiting", "default/owner can start")
        assert await tab.run("window.untouched")

        site, _, trace = (await tab.run("document.querySelector('.timeline a').href")).partition("/trace/")
        assert site == jaeger.url
        eventually(lambda: any(s["tags"].get("berth.verdict") == "claim" for s in jaeger.spans(trace)))
        polls = get_json(f"{jaeger.url}/api/traces?service=berth-estimator&operation=room")
        assert polls["data"] == []


async def test_a_pasted_workload_is_answered_for_each_cluster(tab, local):
    await local.up({"n1": node("n1", 8)})
    await local.up({"n1": node("n1", 20)}, "eu.west/1")
    async with gateway(local.bus) as served:
        await tab.open(f"http://{served.http}/")
        await tab.shows("#queues", "no queues")
        await tab.write("textarea", job(4))
        await tab.press("Enter", control=True)
        answer = await tab.shows("#fit .body", "default/ask")
        assert re.findall(r"(\d+) sets in cluster (\S+)", answer) == [("5", "eu.west/1"), ("2", "default")]

        await tab.write("textarea", job("lots"))
        await tab.press("Enter", control=True)
        assert "the manifest" in await tab.shows("#fit .notice", "'lots' is not a quantity")

        await tab.run("location.hash = 'cluster=eu.west/1'")
        await tab.shows("#room", "n1 20 of 20")


async def test_names_that_contain_markup_show_as_text(tab, local):
    objects = borrowed() | {
        "n1": node(MARKUP, 8),
        "two": queue(MARKUP, 5),
        "small": pod("s", MARKUP, 1, MARKUP),
    }
    objects |= {"borrower": pod(f"b{MARKUP}", "one", 4, MARKUP), "owner": pod(f"o{MARKUP}", MARKUP, 4)}
    await local.up(objects, MARKUP)
    async with gateway(local.bus) as served:
        await tab.open(f"http://{served.http}/")
        for place in ("#cluster", "#queues", "#room", "#waiting .job", "#claims .victims"):
            await tab.shows(place, MARKUP)
        await tab.write("textarea", job(1, MARKUP))
        await tab.press("Enter", control=True)
        await tab.shows("#fit h3", MARKUP)
        await tab.focus("#waiting .job")
        await tab.press("Enter")
        await tab.shows("dialog .verdict", f"b{MARKUP}")
        assert await tab.run("document.images.length") == 1  # the logo


async def test_the_page_says_when_it_is_empty_stale_or_cut_off(tab, local):
    async with gateway(local.bus) as served:
        await tab.open(f"http://{served.http}/")
        await tab.shows("#notices", "no cluster on the bus")
        services = await local.up(borrowed())
        await tab.shows("#status", "Live")

        await cancel([services["sync"]])
        await tab.shows("#status", "Stale")
        assert "what was known at" in await tab.shows("#notices", "cluster default is stale")
        await tab.shows("#queues.outdated", "two")

        await local.start("sync")
        await tab.shows("#status", "Live")
        assert await tab.text("#notices") == await tab.text("#queues.outdated") == ""

        await cancel([services["estimator"]])
        await tab.shows("#notices", "estimator service of cluster default is not running")
        assert await tab.text("#room.outdated") and not await tab.text("#queues.outdated")
    await tab.shows("#status", "Offline")


async def test_the_keyboard_reaches_jobs_and_nodes_and_keeps_its_place(tab, local):
    nodes = {f"n{i}": node(f"n{i}", 4) for i in (1, 2)}
    pods = {f"p{i}": pod(f"p{i}", "one", i, f"n{i}") for i in (1, 2)}
    await local.up({**nodes, **pods, "one": queue("one", 3), "big": pod("big", "one", 4)})
    async with gateway(local.bus) as served:
        await tab.open(f"http://{served.http}/")
        await tab.shows("#status", "Live")
        assert (await tab.text(".sizes tbody")) == "1 100% 5 pods 2 80% 2 pods 4 0% 0 pods"
        await tab.focus("#queues .link")
        for key in ("Tab", "ArrowRight", "ArrowRight"):
            await tab.press(key)
        assert await tab.text(".readout") == "n2: 2 of 4 free"

        await tab.focus("#waiting .job")
        local.write(another=pod("another", "one", 4))
        await tab.shows("#waiting", "default/another")
        await tab.press("Enter")
        assert "default/big" in await tab.shows("dialog", "A4 fails")
        await tab.press("Escape")
        assert await tab.text(":focus") == "default/big"


async def test_a_large_tree_starts_folded_and_can_be_searched(tab, local):
    teams = {f"t{i}": queue(f"team{i}", 1) for i in range(60)}
    for team in teams.values():
        team["spec"]["parent"] = "org"
    await local.up({**teams, "org": queue("org", 60), "n1": node("n1", 60)})
    async with gateway(local.bus) as served:
        await tab.open(f"http://{served.http}/")
        assert "team" not in await tab.shows("#queues tbody", "org")
        await tab.focus("#queues .fold")
        await tab.press("Enter")
        await tab.shows("#queues", "Show more (21 left)")
        await tab.write("#queues input", "TEAM59")
        assert re.findall(r"org|team\d+", await tab.text("#queues tbody")) == ["org", "team59"]
        await tab.resize(360, 700)
        assert await tab.run("document.documentElement.scrollWidth <= innerWidth")


async def test_a_gateway_with_a_token_asks_for_it(tab, local, tmp_path):
    (tmp_path / "token").write_text("sesame")
    await local.up(borrowed())
    async with gateway(local.bus, files=SecretFiles(token_file=str(tmp_path / "token"))) as served:
        await tab.open(f"http://{served.http}/")
        await tab.shows("#status", "Locked")
        await tab.write("#login input", "sesame")
        await tab.press("Enter")
        await tab.shows("#waiting", "default/owner")
