"""Collects repeated measurements, and shows them as a table and as charts."""

import statistics
import sys
from collections import defaultdict
from html import escape

BASELINE = "Guichet, baseline"
SYSTEMS = (
    *("Guichet", BASELINE, "Guichet, TLS", "Guichet, SQS"),
    *("Kafka", "Kafka, synced", "RabbitMQ", "NATS", "NATS, synced", "ElasticMQ"),
)
_ROW, _BAR_AT, _BAR_WIDTH = 20, 120, 400


def _short(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}" if value < 1e6 else f"{float(f'{value:.3g}'):,.0f}"


class Results:
    def __init__(self) -> None:
        self._values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._names: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        self._charted: dict[str, None] = {}

    def add(self, figure: str, system: str, value: float, *, charted: bool = False) -> None:
        print(f"{figure}; {system}: {_short(value)}", file=sys.stderr)
        self._values[figure][system].append(value)
        if charted:
            self._charted[figure] = None

    def add_name(self, figure: str, system: str, name: str) -> None:
        """For a result that is no number."""
        print(f"{figure}; {system}: {name}", file=sys.stderr)
        self._names[figure][system].add(name)

    def table(self) -> str:
        """Medians, with the least and the most."""

        def cell(values: list[float]) -> str:
            if not values:
                return ""
            if len(values) == 1:
                return _short(values[0])
            return (
                f"{_short(statistics.median(values))} ({_short(min(values))}-{_short(max(values))})"
            )

        shown = [s for s in SYSTEMS if any(of.get(s) for of in self._values.values())]
        rows = [["Figure", *shown], ["---"] * (len(shown) + 1)]
        rows += [[name, *(cell(of[s]) for s in shown)] for name, of in self._values.items()]
        for name, names in self._names.items():
            rows.append([name, *(", ".join(sorted(names[s])) for s in shown)])
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def chart(self) -> str:
        """An SVG with a bar for each median."""
        parts, y = [], 0
        for figure in self._charted:
            of = self._values[figure]
            medians = {s: statistics.median(of[s]) for s in SYSTEMS if of.get(s)}
            y += _ROW * 3 // 2
            parts.append(f'<text x="8" y="{y}" font-weight="bold">{escape(figure)}</text>')
            for system, value in medians.items():
                y += _ROW
                width = round(_BAR_WIDTH * value / max(medians.values()))
                colour = "#0b6bcb" if system.startswith("Guichet") else "#9aa5b1"
                parts += [
                    f'<text x="8" y="{y}">{escape(system)}</text>',
                    f'<path d="M{_BAR_AT} {y - 5}h{width}" stroke-width="15" stroke="{colour}"/>',
                    f'<text x="{_BAR_AT + width + 6}" y="{y}">{_short(value)}</text>',
                ]
        size = f'width="{_BAR_AT + _BAR_WIDTH + 90}" height="{y + _ROW}"'
        head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} style="font: 13px sans-serif">'
        return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
