"""The report's charts, as coordinates that page.html draws in SVG."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from newkind.runs.results import ClassCount

LEFT, RIGHT, TOP, BOTTOM = 48, 346, 10, 150  # of the plot, in a 360 x 188 view box
MAX_POINTS = 300
MAX_CURVES = 48

# Keys of metrics.jsonl that are not loss terms: title, and key -> the line's style.
_HEADLINES = {
    "Loss": {"loss": "plain"},
    "Share of the pile in new classes": {"new_share": "new"},
    "Mean confidence": {"confidence_old": "old", "confidence_new": "new"},
    "Accuracy against the truth file": {
        "accuracy_all": "all",
        "accuracy_old": "old",
        "accuracy_new": "new",
    },
    "Clusters in use": {"clusters_in_use": "plain"},
}

Curve = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    title: str
    x_name: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: Mapping[str, Curve]  # style -> points
    marker: tuple[float, str] | None = None
    bars: Sequence[tuple[float, float, float, float]] = ()  # x, y, width, height


class _Axis:
    def __init__(self, values: Sequence[float], start: int, stop: int) -> None:
        self._low = min(values)
        self._high = max(values)
        if self._high - self._low <= 1e-6 * abs(self._high) + 1e-12:
            margin = 1 if float(self._high).is_integer() else abs(self._high) / 10 + 1e-6
            self._low -= margin
            self._high += margin
        self._whole = all(float(value).is_integer() for value in values)
        self._start = start
        self._stop = stop

    def __call__(self, value: float) -> float:
        share = (value - self._low) / (self._high - self._low)
        return round(self._start + share * (self._stop - self._start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        """Two to six round values."""
        rough = (self._high - self._low) / 5
        power = 10 ** math.floor(math.log10(rough))
        step = next(m * power for m in (1, 2, 5, 10) if m * power >= rough * (1 - 1e-9))
        step = max(step, 1) if self._whole else step
        first = math.ceil(self._low / step - 1e-9)
        last = math.floor(self._high / step + 1e-9)
        return [(self(n * step), f"{n * step:,.6g}") for n in range(first, last + 1)]


def line_chart(
    title: str, x_name: str, lines: Mapping[str, Curve], *, mark: int | None = None
) -> Chart:
    xs, ys = zip(*(point for points in lines.values() for point in points), strict=True)
    x = _Axis([*xs, mark or xs[0]], LEFT, RIGHT)
    y = _Axis(ys, BOTTOM, TOP)
    drawn = {style: [(x(a), y(b)) for a, b in _thinned(line)] for style, line in lines.items()}
    marker = None if mark is None else (x(mark), f"{mark:,}")
    return Chart(title, x_name, x.ticks(), y.ticks(), drawn, marker)


def _thinned(points: Curve) -> Curve:
    return [points[n] for n in np.unique(np.linspace(0, len(points) - 1, MAX_POINTS).astype(int))]


def count_chart(count: ClassCount) -> Chart | None:
    if not count.curve:
        return None
    title = count.score_name[:1].upper() + count.score_name[1:]
    return line_chart(title, "number of classes", {"plain": count.curve}, mark=count.classes)


def histogram(title: str, counts: Sequence[int]) -> Chart:
    """Equal bins of confidence from 0 to 1."""
    x = _Axis([0, 0.5, 1], LEFT, RIGHT)
    y = _Axis([0, max(*counts, 1)], BOTTOM, TOP)
    width = (RIGHT - LEFT) / len(counts) - 1
    bars = [(x(n / len(counts)), y(c), width, BOTTOM - y(c)) for n, c in enumerate(counts) if c]
    return Chart(title, "confidence", x.ticks(), y.ticks(), {}, bars=bars)


def training_charts(file: Path) -> tuple[list[Chart], list[Chart]]:
    """The headline curves of a metrics.jsonl, and one for each of its other keys."""
    curves: dict[str, dict[float, float]] = {}
    for epoch, key, value in _measurements(file):
        curves.setdefault(key, {})[epoch] = value
    headlines = []
    for title, styles in _HEADLINES.items():
        lines = {s: sorted(curves.pop(key).items()) for key, s in styles.items() if key in curves}
        if lines:
            headlines.append(line_chart(title, "epoch", lines))
    others = [
        line_chart(key, "epoch", {"plain": sorted(curve.items())})
        for key, curve in list(curves.items())[:MAX_CURVES]
    ]
    return headlines, others


def _measurements(file: Path) -> Iterator[tuple[float, str, float]]:
    """Epoch, key and value. A line that a crash cut short is passed over."""
    for line in file.read_bytes().splitlines() if file.is_file() else ():
        try:
            values = dict(json.loads(line))
            epoch = float(values.pop("epoch"))
        except (ValueError, TypeError, KeyError):
            continue
        for key, value in values.items():
            if isinstance(value, int | float) and math.isfinite(value):
                yield epoch, key, value
