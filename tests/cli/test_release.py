"""`berth release` on a real API server, over a connection that fails."""

import pytest

from berth.kubernetes.api import RefusedError, open_api
from berth_cli import braking
from berth_cli.commands import release
from tests.support.chart import install_crds
from tests.support.enforcement import GATE, gated, names, pod


@pytest.fixture
def run(control_plane, monkeypatch, capsys):
    """Gates a, b and c. `fault(method, path)` gives the error, if any, that a request ends with."""
    install_crds(control_plane)
    monkeypatch.setattr(release, "_SETTLE", 0)
    monkeypatch.setattr(braking, "_PAUSES", (0, 0, 0))
    for name in "abc":
        control_plane.create(pod(name, "default", "team", 1, schedulingGates=[{"name": GATE}]))

    async def releasing(fault):
        async with open_api(str(control_plane.kubeconfig)) as api:
            send = api._send

            async def unreliably(request):
                if error := fault(request.method, request.path):
                    raise error
                return await send(request)

            monkeypatch.setattr(api, "_send", unreliably)
            status = await release._release(api)
        said = " ".join("".join(capsys.readouterr()).split())
        return status, names(filter(gated, control_plane.list("v1", "Pod"))), said

    yield releasing
    control_plane.delete_all("v1", "Pod", "default")


@pytest.mark.parametrize("error", [TimeoutError(), RefusedError(503, "busy"), RefusedError(429, "slow down")])
async def test_every_request_may_fail_at_first(run, error):
    seen = set()
    status, left, said = await run(lambda *request: request not in seen and (seen.add(request) or error))
    assert (status, left) == (0, [])
    assert "Lifted the gate of 3 pods." in said


@pytest.mark.parametrize("error", [TimeoutError(), RefusedError(403, "forbidden")])
async def test_a_pod_that_cannot_be_freed_is_named_and_holds_up_no_other(run, error):
    status, left, said = await run(lambda _, path: path.endswith("/pods/a") and error)
    assert (status, left) == (3, ["a"])
    assert "pod default/a stays gated" in said
    assert "keep appearing" not in said


async def test_when_the_server_goes_for_good_it_says_what_is_left(run):
    paths = []
    status, left, said = await run(
        lambda _, path: paths.append(path) or (any(p.endswith("/pods/b") for p in paths) and TimeoutError())
    )
    assert (status, left) == (3, ["b", "c"])
    assert "Lifted the gate of 1 pod." in said
    assert "2 pods may still be gated: default/b, default/c" in said
