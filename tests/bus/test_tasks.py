from berth.bus.tasks import Complaints


def test_failures_that_take_turns_are_logged_once_until_they_end(caplog):
    complaints = Complaints("NATS")
    for problem in ["a is down", "b is down"] * 3:
        complaints.add(problem)
    complaints.clear()
    complaints.add("a is down")
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert warnings == ["NATS: a is down", "NATS: b is down", "NATS: a is down"]
