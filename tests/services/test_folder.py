import json

import pytest

from berth.client import BadRequestError, StaleError
from berth_sync.folder import Folder
from tests.support.stack import borrowed, pod, write


@pytest.fixture
async def folder(tmp_path):
    source = Folder([str(write(tmp_path, **borrowed()))])
    await source.look()
    assert len(source.changes()[0]) == 6
    return source


async def test_only_what_changed_is_passed_on(folder, tmp_path):
    write(tmp_path, owner=None, small=pod("small", "two", 2, "n1"), borrower=borrowed()["borrower"])
    await folder.look()
    put, drop = folder.changes()
    assert ([record.name for record in put], drop) == (["small"], [("Pod", "default/owner")])


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(json.dumps(borrowed()["borrower"])[:90], id="cut-short"),
        pytest.param("", id="emptied"),
        pytest.param(json.dumps(pod("borrower", "one", "4 cores", "n1")), id="bad-quantity"),
    ],
)
async def test_a_bad_file_is_named_and_removes_nothing(folder, tmp_path, content):
    (tmp_path / "borrower.json").write_text(content)
    for _ in range(2):
        await folder.look()
        assert "borrower.json" in folder.fault
        assert folder.changes() == ([], [])
    write(tmp_path, borrower=borrowed()["borrower"])
    await folder.look()
    assert (folder.fault, folder.changes()) == ("", ([], []))


async def test_a_file_is_not_read_while_its_writer_pauses(folder, tmp_path):
    with (tmp_path / "more.yaml").open("w") as file:
        print(json.dumps(pod("a", "one", 1)), "---", sep="\n", file=file, flush=True)
        await folder.look()
        assert folder.fault.endswith("more.yaml: it is still being written")
        print(json.dumps(pod("b", "one", 1)), file=file)
    await folder.look()
    assert (folder.fault, len(folder.changes()[0])) == ("", 2)


def test_a_missing_path_is_refused(tmp_path):
    with pytest.raises(BadRequestError, match="absent"):
        Folder([str(tmp_path / "absent")])


async def test_answers_name_the_bad_file_and_decisions_stand_until_it_is_fixed(local):
    await local.up(borrowed())
    before = await local.history()
    (local.folder / "default" / "borrower.json").write_text("{")
    with pytest.raises(StaleError, match=r"borrower\.json"):
        await local.client.plan()
    local.write(borrower=borrowed()["borrower"])
    assert await local.history() == before
