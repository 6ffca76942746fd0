"""Reports as one SVG picture that needs no script, font or other file."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from html import escape
from itertools import count

from berth.simulation.report import Report, span

_WIDTH, _MARGIN, _PLOT, _ROW = 960, 32, 110, 20
_LEFT, _RIGHT = _MARGIN + 44, _WIDTH - _MARGIN
_INK, _FAINT, _RULE, _OURS, _MODEL, _HARM = "#1d2733", "#66717e", "#e3e7ec", "#2563a8", "#a7b0ba", "#c8372d"
_COLOURS = ("#4477aa", "#88ccee", "#44aa99", "#117733", "#999933", "#ddcc77", "#cc6677", "#882255", "#aa4499")
_OTHERS = "other pods"
_MINUTES = (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440)

_Figure = tuple[str, Callable[[Report], float], Callable[[float], str]]


def chart(reports: Sequence[Report]) -> str:
    """Bars for the main figures; then, for each report on the same axes, use by queue and evictions."""
    first = reports[0]
    parts = [_text(_MARGIN, 42, f"Replay of {first.jobs:,} jobs", size=20, bold=True)]
    if any(report.model for report in reports):
        parts.append(_text(_RIGHT, 42, "Grey bars are models, not real schedulers", _FAINT, "end"))
    height = 44 + _ROW * len(reports)
    for i, figure in enumerate(_figures(first.unit)):
        parts += _bars(reports, figure, i % 3, 78 + i // 3 * height)
    y = 92 + 3 * height
    parts.append(_text(_MARGIN, y, f"{first.unit}s in use, by queue", size=16, bold=True))
    colours = _colours(reports)
    legend, y = _legend(colours, y + 24)
    parts += legend
    for report in reports:
        parts += _panel(report, reports, colours, y + 44)
        y += _PLOT + 88
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y + 20}" '
        f'viewBox="0 0 {_WIDTH} {y + 20}" role="img" font-family="Helvetica, Arial, sans-serif">\n'
        f"<title>berth simulate</title>\n{_box(0, 0, _WIDTH, y + 20, '#ffffff')}\n"
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _figures(unit: str) -> list[_Figure]:
    number = "{:,.0f}".format
    return [
        (f"{unit} utilisation", lambda r: r.utilisation.get(r.resource, 0), "{:.1%}".format),
        ("Mean wait", lambda r: r.wait.mean, span),
        ("Time short of deserved, in all", lambda r: r.regain.total, span),
        ("Evictions", lambda r: r.evictions.total, number),
        ("Evictions in vain", lambda r: r.evictions.in_vain, number),
        ("Evictions in a loop", lambda r: r.evictions.loops, number),
        ("Repeat evictions", lambda r: r.evictions.repeats, number),
        (f"{unit}-hours lost", lambda r: r.hours_lost, "{:,.1f}".format),
        ("Jobs that never finished", lambda r: r.unfinished, number),
    ]


def _bars(reports: Sequence[Report], figure: _Figure, column: int, y: float) -> Iterator[str]:
    title, value_of, spell = figure
    x, most = _MARGIN + column * 304, max(map(value_of, reports)) or 1
    yield _text(x, y, title, size=13, bold=True)
    for row, report in enumerate(reports, 1):
        base, length = y + 2 + row * _ROW, value_of(report) and max(1, 110 * value_of(report) / most)
        yield _text(x, base, _short(report.name, 18), _FAINT)
        yield _box(x + 120, base - 11, length, 14, _MODEL if report.model else _OURS)
        yield _text(x + 126 + length, base, spell(value_of(report)))


def _colours(reports: Sequence[Report]) -> dict[str, str]:
    """A colour for each of the busiest queues."""
    busy = Counter[str]()
    for report in reports:
        busy.update({queue: round(sum(used)) for queue, used in report.timeline.used.items()})
    shown = sorted([queue for queue, _ in busy.most_common() if queue][: len(_COLOURS)])
    step = 2 if len(shown) <= 5 else 1
    colours = dict(zip(shown, _COLOURS[::step], strict=False))
    return colours | ({_OTHERS: _MODEL} if len(busy) > len(shown) else {})


def _legend(colours: dict[str, str], y: int) -> tuple[list[str], int]:
    parts, x = [], _MARGIN
    for queue, colour in colours.items():
        width = 34 + 7 * len(label := _short(queue, 30))
        if x + width > _RIGHT:
            x, y = _MARGIN, y + _ROW
        parts += [_box(x, y - 10, 11, 11, colour), _text(x + 16, y, label)]
        x += width
    return parts, y


def _panel(report: Report, reports: Sequence[Report], colours: dict[str, str], top: float) -> Iterator[str]:
    line, bottom = report.timeline, top + _PLOT
    longest = max(r.timeline.step * len(r.timeline.evictions) for r in reports)
    step, capacity = (_RIGHT - _LEFT) * line.step / longest, line.capacity or 1
    yield _text(_LEFT, top - 10, _short(report.name, 90) + " (model)" * report.model, size=13, bold=True)
    for part in (0, 0.5, 1):
        yield _box(_LEFT, bottom - part * _PLOT, _RIGHT - _LEFT, 1, _RULE)
        yield _text(_LEFT - 8, bottom - part * _PLOT + 4, f"{part * line.capacity:g}", _FAINT, "end", 11)
    lower = [bottom] * len(line.evictions)
    for queue, colour in colours.items():
        series = [used for q, used in line.used.items() if (q if q in colours else _OTHERS) == queue]
        upper = [y - sum(used[i] for used in series) / capacity * _PLOT for i, y in enumerate(lower)]
        yield _band(queue, colour, lower, upper, step)
        lower = upper
    most = max(max(r.timeline.evictions) for r in reports) or 1
    yield _text(_LEFT - 8, bottom + 17, "evictions", _HARM, "end", 11)
    for i, evictions in enumerate(line.evictions):
        if evictions:
            yield _box(_LEFT + i * step, bottom + 5, max(1, step - 1), 3 + 21 * evictions / most, _HARM)
    for time in _ticks(longest):
        x = _LEFT + (_RIGHT - _LEFT) * time / longest
        yield _text(x, bottom + 44, _tick(time, longest), _FAINT, "middle", 11)


def _band(queue: str, colour: str, lower: Sequence[float], upper: Sequence[float], step: float) -> str:
    def edge(heights: Sequence[float]) -> list[str]:
        return [f"{_LEFT + (i + side) * step:.1f},{y:.1f}" for i, y in enumerate(heights) for side in (0, 1)]

    points = " ".join([*edge(upper), *reversed(edge(lower))])
    return f'<polygon points="{points}" fill="{colour}"><title>{_safe(queue)}</title></polygon>'


def _ticks(longest: float) -> range:
    days = (1440 * 2**power for power in count())
    gap = next(
        60 * minutes for group in (_MINUTES, days) for minutes in group if longest / (60 * minutes) <= 12
    )
    return range(0, int(longest) + 1, gap)


def _tick(time: int, longest: float) -> str:
    unit, size = ("d", 86400) if longest > 4 * 86400 else ("h", 3600) if longest > 3 * 3600 else ("m", 60)
    return f"{time / size:g}{unit}"


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def _text(
    x: float,
    y: float,
    text: str,
    colour: str = _INK,
    anchor: str = "start",
    size: int = 12,
    bold: bool = False,
) -> str:
    style = f'font-size="{size}" fill="{colour}" text-anchor="{anchor}"' + ' font-weight="bold"' * bold
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{_safe(text)}</text>'


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def _safe(text: str) -> str:
    """XML has no way to write most control characters."""
    return escape("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text))
