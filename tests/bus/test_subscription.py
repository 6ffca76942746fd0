import shutil

import pytest

from berth.bus import codec, subjects
from berth.bus.journal import Journal
from berth.bus.messages import Event, Revision
from berth.client import FellBehindError, connect
from tests.support.stack import take, until


@pytest.fixture
async def client(nats_server, bucket):
    async with connect(nats_server.url) as connected:
        yield connected


@pytest.fixture
async def journal(bus):
    made = Journal(bus, "default")
    await made.create()
    return made


async def publish(journal, *ids, queue="q"):
    for name in ids:
        fields = {"cluster": "default", "job": "ns/j", "kind": "Pod", "queue": queue, "verdict": "wait"}
        event = Event(id=name, revision=Revision("e", 1), time=1, **fields)
        await journal.append(subjects.decisions("default", queue), codec.encode(event))
    return True


async def lose_data(nats_server, journal, *ids):
    async def publish_anew():
        await journal.create()
        return await publish(journal, *ids)

    nats_server.stop()
    shutil.rmtree(nats_server.store)
    nats_server.start()
    await until(publish_anew)


async def ids(events, count):
    return "".join(event.id for event in await take(events, count))


async def test_a_durable_subscriber_resumes_after_what_it_finished(client, journal):
    await publish(journal, *"abc")
    async with client.subscribe(durable="my scheduler.*") as events:
        assert await ids(events, 2) == "ab"
    await publish(journal, "d")
    with pytest.raises(RuntimeError):
        async with client.subscribe(durable="my scheduler.*") as events:
            assert await ids(events, 2) == "cd"
            raise RuntimeError("while handling d")
    async with client.subscribe(durable="my scheduler.*") as events:
        assert await ids(events, 1) == "d"


@pytest.mark.parametrize(("replay", "first"), [(None, "b"), (True, "a")])
async def test_an_ephemeral_subscriber_starts_now_unless_it_replays(client, journal, replay, first):
    await publish(journal, "a")
    async with client.subscribe(replay=replay) as events:
        await publish(journal, "b")
        assert await ids(events, 1) == first


async def test_a_subscriber_may_start_before_the_arbiter(client, bus):
    async with client.subscribe() as events:
        await (journal := Journal(bus, "default")).create()
        await publish(journal, "a")
        assert await ids(events, 1) == "a"


async def test_a_queue_name_is_no_wildcard_and_malformed_events_are_skipped(client, journal):
    await publish(journal, "a", queue="x")
    await journal.append(subjects.decisions("default", "*"), b'{"id": 1}')
    await publish(journal, "b", queue="*")
    async with client.subscribe(queue="*", replay=True) as events:
        assert await ids(events, 1) == "b"


async def test_a_subscriber_is_told_once_that_it_fell_behind_retention(client, journal):
    await publish(journal, *"abcd")
    async with client.subscribe(durable="slow") as events:
        assert await ids(events, 1) == "a"
    await journal.trim(">", before=4)
    with pytest.raises(FellBehindError, match="older than the stream keeps"):
        async with client.subscribe(durable="slow") as events:
            await take(events, 1)
    async with client.subscribe(durable="slow") as events:
        assert await ids(events, 1) == "d"


async def test_a_subscriber_with_a_backlog_is_told_of_lost_data_before_it_reads_on(
    client, journal, nats_server
):
    async def reconnected():
        return await client.clusters() == []

    await publish(journal, *"abc")
    async with client.subscribe(replay=True) as events:
        assert await ids(events, 1) == "a"
        await lose_data(nats_server, journal, *"xyz")
        await until(reconnected)
        with pytest.raises(FellBehindError, match="lost its data"):
            await take(events, 1)
        assert await ids(events, 3) == "xyz"


async def test_a_subscriber_outlives_a_restart_of_the_bus_and_is_told_of_lost_data(
    client, journal, nats_server
):
    missed = []
    async with client.subscribe(on_missed=missed.append) as events:
        await publish(journal, "a")
        nats_server.restart()
        await until(lambda: publish(journal, "b"))
        assert (await ids(events, 2), missed) == ("ab", [])
        await lose_data(nats_server, journal, *"cde")
        assert await ids(events, 3) == "cde"
    assert [str(error) for error in missed] == [
        "decisions of cluster default may have been missed: the bus lost its data"
    ]
