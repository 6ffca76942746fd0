"""The one writer of a cluster's decisions, holds and reservations."""

import secrets
import time

from msgspec.structs import replace

from berth import telemetry
from berth.bus import messages
from berth.bus.connection import Bus
from berth.bus.errors import BadRequestError, NotFoundError
from berth.bus.host import compute, run_for_clusters
from berth.bus.internal import PlaceQuestion, Scene
from berth.bus.messages import Answer, Basis, Planned
from berth.bus.questions import answer, answering, ask
from berth.bus.replica import Replica
from berth.bus.settings import ServiceSettings
from berth.bus.tasks import persist
from berth.core.model.estimates import Reservation
from berth.core.model.explanations import Explanation
from berth.core.reclaim.difference import difference
from berth.core.reclaim.explain import explain
from berth_arbiter.books import Books
from berth_arbiter.sessions import Sessions, deliberate

_DRY_RUNS = 16  # plans, and explanations, at once: each costs as much as a session


async def run(settings: ServiceSettings) -> None:
    await run_for_clusters(
        "arbiter", settings, lambda bus, replica: Arbiter(bus, replica, settings.lease).serve()
    )


class Arbiter:
    def __init__(self, bus: Bus, replica: Replica, lease: float) -> None:
        self._bus, self._replica = bus, replica
        self._books = Books(bus, replica.name, lease)
        self._sessions = Sessions(bus, replica, self._books)
        replica.on_change = self._sessions.request

    async def serve(self) -> None:
        await persist(f"leading cluster {self._replica.name}", lambda: self._books.lease.lead(self._lead))

    async def _lead(self) -> None:
        await self._books.take_over()
        dry_runs = (messages.PlanQuestion, self._plan), (messages.ExplainQuestion, self._explain)
        others = (
            (messages.ReserveQuestion, self._reserve),
            (messages.ReleaseQuestion, self._release),
            (messages.ReservationsQuestion, self._reservations),
            (messages.ReadyQuestion, self._ready),
        )
        async with (
            answering(self._bus, self._replica.name, *dry_runs, limit=_DRY_RUNS),
            answering(self._bus, self._replica.name, *others),
        ):
            await self._sessions.run()

    def _scene(self, basis: Basis, fairness: bool | None = None) -> Scene:
        self._books.lease.check()
        ledger, now = self._books.ledger, time.time()
        return Scene(
            basis.revision,
            now,
            ledger.memory,
            tuple(r for r in ledger.reservations if r.expires > now),
            fairness,
        )

    async def _ready(self, _: messages.ReadyQuestion) -> Answer[bool]:
        _cluster, basis = await self._replica.fresh()
        await self._sessions.reach(basis.revision)
        return answer(basis, True)

    async def _plan(self, question: messages.PlanQuestion) -> Answer[Planned]:
        cluster, basis = await self._replica.fresh()
        scene = self._scene(basis, question.fairness)
        before = await deliberate(self._bus, cluster, scene)
        if not question.add:
            return answer(basis, Planned(before.accounts, before.decisions))
        after = await deliberate(self._bus, cluster, replace(scene, add=question.add))
        return answer(basis, Planned(after.accounts, after.decisions, difference(before, after)))

    async def _explain(self, question: messages.ExplainQuestion) -> Answer[Explanation]:
        cluster, basis = await self._replica.fresh()
        scene = self._scene(basis, question.fairness)
        return answer(
            basis,
            await compute(lambda: explain(scene.staged(cluster), question.job, scene.now, scene.memory)),
        )

    async def _reservations(self, _: messages.ReservationsQuestion) -> Answer[tuple[Reservation, ...]]:
        _cluster, basis = await self._replica.fresh()
        return answer(basis, self._scene(basis).reservations)

    async def _reserve(self, question: messages.ReserveQuestion) -> Answer[Reservation]:
        await self._replica.fresh()
        async with self._books.writing:
            ledger = await self._books.settle()
            _, basis = await self._replica.current()
            scene = self._scene(basis)
            if same := next((r for r in scene.reservations if r.id == question.id), None):
                if (same.workload, same.sets, same.member) != (
                    question.workload,
                    question.sets,
                    question.member,
                ):
                    raise BadRequestError(
                        f"reservation {same.id} exists, for other sets of {same.workload.key}"
                    )
                return answer(basis, same)
            wanted = replace(question, id=question.id or secrets.token_hex(6))
            place = PlaceQuestion(scene, wanted, timeout=min(question.timeout, 5))
            made = (await ask(self._bus, basis.cluster, place, Reservation)).result
            await self._books.enter(replace(ledger, reservations=(*scene.reservations, made)))
        self._sessions.request(telemetry.carrier())
        return answer(basis, made)

    async def _release(self, question: messages.ReleaseQuestion) -> Answer[Reservation]:
        async with self._books.writing:
            ledger = await self._books.settle()
            _, basis = await self._replica.current()
            kept = {reservation.id: reservation for reservation in self._scene(basis).reservations}
            if (released := kept.pop(question.id, None)) is None:
                raise NotFoundError(f"cluster {basis.cluster} has no reservation {question.id}")
            await self._books.enter(replace(ledger, reservations=tuple(kept.values())))
        self._sessions.request(telemetry.carrier())
        return answer(basis, released)
