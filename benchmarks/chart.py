"""The README's chart: panels of bars on linear scales, the sustained rate first."""

from html import escape

from benchmarks.report import number
from benchmarks.results import Results
from benchmarks.systems import BEFORE, FLOOR, OURS, SYSTEMS
from benchmarks.targets import figure

_HEADLINE = "sustained.rate"  # Its panel takes the whole width.
# Title, note, metric, and whether more is better.
_PANELS = [
    ("Jobs per second, sustained", "one producer and one worker, with headers and stored results", _HEADLINE, True),
    ("Jobs per second, from a backlog", "one worker process, no-op jobs; more is better", "drain.sync", True),
    ("Enqueue to start, ms", "median, at 200 jobs a second; less is better", "start.idle.p50", False),
    ("Jobs enqueued per second, in bulk", "one process; more is better", "enqueue.bulk", True),
    ("Jobs enqueued per second, one at a time", "one caller; more is better", "enqueue.single", True),
]
_MARGIN, _PANEL, _LABEL, _BAR, _ROW, _HEAD = 24, 416, 118, 210, 21, 48

# It paints its own background, so it also reads on a page whose theme is not the system's.
_STYLE = """
svg { --paper: #ffffff; --edge: #d1d9e0; --ink: #1f2328; --soft: #59636e; --bar: #afb8c1; --ours: #0969da }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --edge: #3d444d; --ink: #f0f6fc; --soft: #9198a1; --bar: #4d5560; --ours: #4493f8 }
}
text { font: 13px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: var(--ink) }
rect { fill: var(--bar) }
.paper { fill: var(--paper); stroke: var(--edge) }
.title { font-size: 15px; font-weight: 600 }
.note { font-size: 12px; fill: var(--soft) }
.ours text { font-weight: 700 }
.ours rect { fill: var(--ours) }
"""


def _panel(title: str, note: str, values: dict[str, float], more_is_better: bool, longest: int) -> str:
    parts = [f'<text class="title" y="14">{title}</text><text class="note" y="32">{note}</text>']
    for row, name in enumerate(sorted(values, key=values.__getitem__, reverse=more_is_better)):
        system = SYSTEMS[name]
        label = system.label + ("" if system.acknowledges else "*")
        width = max(1.0, longest * values[name] / max(values.values()))
        parts.append(
            f'<g class="{"ours" if name == OURS else "peer"}" transform="translate(0 {_HEAD + row * _ROW})">'
            f'<text x="{_LABEL - 8}" y="11" text-anchor="end">{label}</text>'
            f'<rect x="{_LABEL}" width="{width:.1f}" height="14" rx="2"/>'
            f'<text x="{_LABEL + width + 6:.1f}" y="11">{number(values[name])}</text></g>'
        )
    return "\n".join(parts)


def _value(results: Results, name: str, metric: str) -> float | None:
    if metric == "drain.sync" and name != OURS:  # A peer is shown at its best.
        return max(figure(results, name, each) or 0 for each in ("drain.sync", "drain.async"))
    return results.median(name, metric)


def svg(results: Results, caption: str) -> str:
    names = [name for name in results.runs if name not in (FLOOR, BEFORE)]
    parts, top, bottom, column = [], _MARGIN, _MARGIN, 0
    for title, note, metric, more_is_better in _PANELS:
        if not (values := {name: value for name in names if (value := _value(results, name, metric))}):
            continue
        span = 2 if metric == _HEADLINE else 1
        panel = _panel(title, note, values, more_is_better, _BAR + (span - 1) * _PANEL)
        parts.append(f'<g transform="translate({_MARGIN + column * _PANEL} {top})">{panel}</g>')
        bottom = max(bottom, top + _HEAD + len(values) * _ROW + 20)
        column = (column + span) % 2
        top = top if column else bottom
    width, height, placed = 2 * (_MARGIN + _PANEL), bottom + _MARGIN + 8, "\n".join(parts)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img">\n'
        f"<title>flexiq-redis beside other Redis task queues</title>\n<style>{_STYLE}</style>\n"
        f'<rect class="paper" x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="8"/>\n{placed}\n'
        f'<text class="note" x="{_MARGIN}" y="{height - _MARGIN + 2}">'
        f"* Does not acknowledge jobs. {escape(caption)}</text>\n</svg>\n"
    )
