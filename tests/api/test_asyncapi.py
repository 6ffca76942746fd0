"""docs/asyncapi.json is current, true of real messages, and breaks nothing of version 1."""

import copy
import json
from pathlib import Path

import jsonschema
import msgspec
import pytest

from berth.bus import subjects
from berth.bus.connection import open_bus
from berth.bus.messages import EstimateQuestion, Question
from berth.client import BusSettings
from tests.support.compatibility import breaks
from tests.support.servers import ROOT
from tests.support.stack import Local, borrowed, workload
from tools import asyncapi

VERSION_1 = json.loads(Path(__file__).with_name("version-1.json").read_text())


def test_the_document_is_current():
    current = (ROOT / "docs/asyncapi.json").read_text() == asyncapi.text()
    assert current, "docs/asyncapi.json is out of date: run `make asyncapi`"


def test_every_question_is_in_it():
    topics = {kind.topic for kind in asyncapi.questions(Question) if kind.__module__.startswith("berth.")}
    assert topics - asyncapi.document()["channels"].keys() == set()


def test_version_1_is_not_broken():
    assert breaks(VERSION_1, json.loads(asyncapi.text())) == []


def _changed(struct, field, schema, required=False):
    document = copy.deepcopy(VERSION_1)
    definition = document["components"]["schemas"][struct]
    definition["properties"][field] = schema
    definition["required"] = [name for name in definition["required"] if name != field] + [field] * required
    if schema is None:
        del definition["properties"][field]
    return document


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (("Event", "colour", {"type": "string"}), None),
        (("ExplainQuestion", "job", {"type": "string"}), None),
        (("ReserveQuestion", "id", {"anyOf": [{"type": "string"}, {"type": "null"}]}), None),
        (("Event", "traceId", None), "decisions.traceId: removed"),
        (("Event", "time", {"type": "string"}, True), "decisions.time: retyped"),
        (("Event", "time", {"type": "number"}), "decisions.time: may now be absent"),
        (
            ("Event", "traceId", {"anyOf": [{"type": "string"}, {"type": "null"}]}),
            "decisions.traceId: retyped",
        ),
        (("Event", "evict", {"type": "array", "items": {"type": "integer"}}), "decisions.evict[]: retyped"),
        (("Event", "verdict", {"enum": ["start"]}, True), "decisions.verdict: a value is lost"),
        (("Reason", "code", None), "decisions.reasons[].code: removed"),
        (("Node", "labels", None), "state.put[].labels: removed"),
        (("ExplainQuestion", "user", {"type": "string"}, True), "explain.user: newly required"),
        (("ReserveQuestion", "sets", {"type": "integer", "maximum": 9}), "reserve.sets: a tighter maximum"),
        (
            ("ReserveQuestion", "ttl", {"type": "number", "default": 9}),
            "reserve.ttl: the default has changed",
        ),
    ],
)
def test_which_changes_break(change, fault):
    found = breaks(VERSION_1, _changed(*change))
    assert fault in found if fault else found == []


def test_a_lost_subject_breaks():
    document = copy.deepcopy(VERSION_1)
    del document["channels"]["plan"]
    document["channels"]["queues"]["address"] = "berth.v2.queues.{cluster}"
    assert breaks(VERSION_1, document) == ["plan: the subject is lost", "queues: the subject is lost"]


async def test_real_messages_match_their_schemas(nats_server, tmp_path):
    document = asyncapi.document()

    def check(channel, message, data):
        payload = document["channels"][channel]["messages"][message]["payload"]
        jsonschema.validate(json.loads(data), {"allOf": [payload], **document}, jsonschema.Draft7Validator)

    questions = {"plan": b"{}", "queues": b"{}", "explain": b'{"job": "default/owner"}'}
    questions["estimate"] = msgspec.json.encode(EstimateQuestion((workload(1),), placement=True))
    settings = BusSettings(nats_server.url)
    async with Local(settings, tmp_path) as local, open_bus(settings, "test", patient=False) as bus:
        await local.up(borrowed())
        for topic, question in questions.items():
            check(topic, topic, question)
            check(f"{topic}-reply", "answer", await bus.request(subjects.subject(topic, "default"), question))
        refusal = await bus.request(subjects.subject("explain", "default"), b"{}")
        check("explain-reply", "refusal", refusal)
        check("decisions", "decisions", msgspec.json.encode((await local.history())[0]))
    with pytest.raises(jsonschema.ValidationError):
        check("explain-reply", "answer", refusal)
