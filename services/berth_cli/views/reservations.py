"""Room that is set aside."""

from collections.abc import Iterator, Sequence

from berth.core.model.estimates import Reservation
from berth_cli.text import Line, Row, moment, plural, table
from berth_cli.views.estimates import placement


def made(reservation: Reservation) -> Iterator[Line]:
    yield Line(f"Reserved {_what(reservation)} until {moment(reservation.expires)}.", "good")
    yield Line(f"Id: {reservation.id}")
    yield from placement(reservation.placement)


def ended(reservation: Reservation) -> Iterator[Line]:
    yield Line(f"Gave back {_what(reservation)}.", "good")


def listed(reservations: Sequence[Reservation]) -> Iterator[Line]:
    yield Line(f"{plural(len(reservations), 'reservation')}.", "bold")
    rows = [Row([r.id, r.workload.key, f"{r.sets:,}", moment(r.expires)]) for r in reservations]
    yield from table(["ID", "WORKLOAD", ">SETS", "EXPIRES"], rows)


def document(reservation: Reservation) -> dict[str, object]:
    return {
        "id": reservation.id,
        "workload": reservation.workload.key,
        "sets": reservation.sets,
        "placement": reservation.placement,
        "created": reservation.created,
        "expires": reservation.expires,
    }


def _what(reservation: Reservation) -> str:
    return f"{plural(reservation.sets, 'set')} of {reservation.workload.key}"
