"""Karmada's Cluster objects."""

import re

import pytest

from berth.core.model.nodes import Grade, MemberCluster
from berth.manifests.errors import InputError
from tests.support.workloads import an, cluster_of


def model(grade, low, high, *names):
    return {"grade": grade, "ranges": [{"name": name, "min": low, "max": high} for name in names or ["cpu"]]}


def member(folder, models=(), counts=(), conditions=(), **summary):
    summary["allocatableModelings"] = [{"grade": grade, "count": count} for grade, count in counts]
    status = {"resourceSummary": summary, "conditions": list(conditions)}
    return cluster_of(folder, an("Cluster", {"resourceModels": list(models)}, status)).of(MemberCluster)["x"]


def test_grades_are_any_numbers_in_any_order_and_the_ends_are_normalised(tmp_path):
    models = model(19, 4, 0), model(2, 1, 2), model(6, 2, 4)
    assert member(tmp_path, models, [(19, 3), (2, 5)]).grades == (
        Grade(2, {"cpu": 0}, 5),
        Grade(19, {"cpu": 4000}, 3),
    )


def test_counts_without_models_use_the_default_ones(tmp_path):
    assert member(tmp_path, counts=[(3, 2)]).grades == (Grade(3, {"cpu": 4000, "memory": 32 << 30}, 2),)


def test_without_counts_the_summary_decides(tmp_path):
    amounts = {
        "allocatable": {"cpu": 10, "pods": 5},
        "allocated": {"cpu": 3, "pods": 9},
        "allocating": {"cpu": "500m"},
    }
    assert member(tmp_path, [model(0, 0, 1)], **amounts) == MemberCluster("x", {"cpu": 6500, "pods": 0})


def test_without_a_summary_nothing_is_known(tmp_path):
    assert cluster_of(tmp_path, an("Cluster")).of(MemberCluster)["x"].available is None


@pytest.mark.parametrize(("status", "ready"), [("True", True), ("False", False), ("Unknown", False)])
def test_readiness(tmp_path, status, ready):
    conditions = {"type": "Other", "status": "False"}, {"type": "Ready", "status": status}
    assert member(tmp_path, conditions=conditions).ready is ready


REFUSED = {
    "twin-grades": ([model(1, 0, 2), model(1, 2, 4)], [], "[1].grade: two models have grade 1"),
    "gap": ([model(7, 3, 4), model(1, 0, 2)], [], "[0].ranges[0].min: grade 7 must begin where grade 1 ends"),
    "empty-range": ([model(0, 0, 2), model(1, 2, 2), model(2, 2, 4)], [], "[1].ranges[0].max"),
    "other-resources": ([model(0, 0, 2), model(1, 2, 4, "memory")], [], "[1].ranges: grade 1 must name"),
    "other-order": ([model(0, 0, 2, "cpu", "memory"), model(1, 2, 4, "memory", "cpu")], [], "same order"),
    "twin-ranges": ([model(0, 0, 2, "cpu", "cpu")], [], "cpu has two ranges"),
    "quantity": ([model(0, "few", 2)], [], "[0].ranges[0].min"),
    "unknown-grade": ([model(0, 0, 2)], [(5, 1)], "no resource model has grade 5"),
    "counted-twice": ([], [(1, 1), (1, 2)], "grade 1 is counted twice"),
    "negative-count": ([], [(1, -1)], "allocatableModelings[0].count"),
}


@pytest.mark.parametrize(("models", "counts", "phrase"), REFUSED.values(), ids=REFUSED)
def test_an_invalid_model_is_refused(tmp_path, models, counts, phrase):
    with pytest.raises(InputError, match=rf"input\.yaml.*Cluster x.*{re.escape(phrase)}"):
        member(tmp_path, models, counts)
