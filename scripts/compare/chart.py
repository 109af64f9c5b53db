"""The ratios of a JSON document of results, as a bar chart in SVG.

The scale is logarithmic and bars start at 1, so half as fast looks as large as twice as fast.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .scheduling import APART, TOGETHER

Document = dict[str, Any]

HEADINGS = {
    "wire": "accel on both hosts, over a virtual wire",
    "same-host-one-cpu": "Both programs on one CPU",
    "same-host": "Both programs on one host",
    "interface": "accel on both hosts, each sharing its interface with the kernel",
    "linux-client": "accel on the server, with a Linux client",
    "bystander": "Not preloaded, on an interface that acceld shares",
    "unserved": "Preloaded, and not served by accel",
    "elide": "Copy elision",
    "grid": "Copy elision",
    "persist": "The write log, in emulated persistent memory",
    "lossy": "A Linux client, with packets lost",
    "lossless": "A Linux client, with offloads off",
    "port-lossy": "A Linux client of a DPDK port, with packets lost",
    "port-lossless": "A Linux client of a DPDK port, with offloads off",
    "bottleneck": "A Linux client, behind a bottleneck",
    "delayed": "A Linux client, as the round trip rises",
}
ELIDING_COLUMNS = {"linux_elide": "on kernel sockets", "accel_elide": "on the wire"}

FONT, LETTER = 13, 6.9  # in pixels: the font's size, and a generous mean width of a letter
MARGIN, ROW, BAR, PLOT, VALUES = 16, 22, 14, 440, 160
# The chart paints its own background, so it is legible on a light or a dark page in either scheme.
STYLE = """
text { fill: #1f2328 } .paper { fill: #ffffff } .faint { fill: #59636e } .lost { fill: #bc4c00 }
.gain { fill: #54aeff } .loss { fill: #fb8f44 } .grid { stroke: #d1d9e0 } .mark { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
text { fill: #f0f6fc } .paper { fill: #0d1117 } .faint { fill: #9198a1 } .lost { fill: #f0883e }
.gain { fill: #1f6feb } .loss { fill: #bd561d } .grid { stroke: #3d444d } .mark { stroke: #f0f6fc }
}
"""


@dataclass(frozen=True)
class Bar:
    heading: str
    label: str
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, name: str, label: str, spread: dict[str, float]) -> "Bar":
        headings = (text for start, text in HEADINGS.items() if name.startswith(f"{start}-"))
        low, high = spread.get("low", spread["min"]), spread.get("high", spread["max"])
        if not 0 < low <= spread["median"] <= high < math.inf:
            raise ValueError(f"{name} has an impossible ratio")
        return cls(next(headings, "Other"), str(label), spread["median"], low, high)


def _bars(document: Document) -> Iterator[Bar]:
    for entry in document["scenarios"]:
        name, workload = entry["name"], entry["workload"]
        for pair in entry.get("comparisons", ()):
            if pair["over"] == "linux" and (where := ELIDING_COLUMNS.get(pair["column"])):
                yield Bar.of(name, f"{workload}, {where}", pair["throughput"])
        if "ratio" in entry and "comparisons" not in entry:
            yield Bar.of(name, workload, entry["ratio"])


def _figure(ratio: float) -> str:
    return f"{ratio:.{1 if ratio >= 2 else 2 if ratio >= 0.05 else 3}f}"


def _tick_label(tick: float) -> str:
    return "Linux" if tick == 1 else f"{tick:g}×" if tick > 1 else f"1/{1 / tick:g}"


class _Canvas:
    def __init__(self, bars: list[Bar]) -> None:
        self.root = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
        self.left = 3 * MARGIN + LETTER * max(len(bar.label) for bar in bars)
        self.right = self.left + PLOT
        # The axis's ends, as exponents of two. It always covers at least 1/2 to 2.
        self._least = min(math.floor(math.log2(min(bar.low for bar in bars))), -1)
        self._most = max(math.ceil(math.log2(max(bar.high for bar in bars))), 1)

    def ticks(self) -> list[float]:
        return [2.0**power for power in range(self._least, self._most + 1)]

    def x(self, ratio: float) -> float:
        return self.left + PLOT * (math.log2(ratio) - self._least) / (self._most - self._least)

    def add(self, tag: str, kind: str = "", text: str = "", **attributes: float | str) -> Element:
        written = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{round(value, 1):g}"
            for name, value in attributes.items()
        }
        element = SubElement(self.root, tag, written | ({"class": kind} if kind else {}))
        element.text = text
        return element

    def bar(self, bar: Bar, y: float) -> None:
        """`y` is the text's baseline."""
        middle = y - FONT / 3
        start, end = sorted((self.x(1), self.x(bar.median)))
        kind = "gain" if bar.median >= 1 else "loss"
        self.add("text", text=bar.label, x=2 * MARGIN, y=y)
        self.add("rect", kind, x=start, y=middle - BAR / 2, width=end - start, height=BAR)
        self.add("line", "mark", x1=self.x(bar.low), x2=self.x(bar.high), y1=middle, y2=middle)
        for x in map(self.x, (bar.low, bar.high)):
            self.add("line", "mark", x1=x, x2=x, y1=middle - BAR / 4, y2=middle + BAR / 4)
        x, ratio = self.right + 3.5 * MARGIN, f"{_figure(bar.median)}×"
        ink = "" if bar.median >= 1 else "lost"
        self.add("text", ink, ratio, x=x, y=y, text_anchor="end", font_weight=700)
        self.add("text", "faint", f"{_figure(bar.low)} to {_figure(bar.high)}", x=x + 10, y=y)

    def axis(self, top: float, bottom: float) -> None:
        for tick in self.ticks():
            x = self.x(tick)
            self.add("line", "mark" if tick == 1 else "grid", x1=x, x2=x, y1=top, y2=bottom)
            for y in (top - 6, bottom + FONT + 4):
                self.add("text", "faint", _tick_label(tick), x=x, y=y, text_anchor="middle")


def _notes(document: Document) -> list[str]:
    machine, rounds = document["machine"], document["settings"]["rounds"]
    separate = document["settings"].get("separate_scheduler_groups")
    return [
        str(document["note"]),
        APART if separate else TOGETHER,
        f"Medians of {rounds} interleaved rounds, or a third as many with 1,000 connections or "
        "more, on a logarithmic scale.",
        "Ranges: lowest to highest, or from many short samples the 95% interval.",
        f"{machine['cpu']}, two CPUs, Linux {machine['kernel']}.",
    ]


def draw(document: Document) -> str:
    """Raises ValueError, TypeError or LookupError for a document that is not compare.sh's."""
    bars = list(_bars(document))
    if not bars:
        raise ValueError("no scenario has a ratio against Linux")
    order = [*HEADINGS.values(), "Other"]
    bars.sort(key=lambda bar: order.index(bar.heading))
    groups = [(head, list(some)) for head, some in itertools.groupby(bars, lambda b: b.heading)]
    notes, canvas, title = _notes(document), _Canvas(bars), "Throughput with accel, over Linux's"

    top = MARGIN + 2.25 * ROW
    bottom = top + ROW * (len(bars) + 1.25 * len(groups))
    width = math.ceil(max(canvas.right + VALUES, *(LETTER * len(note) for note in notes)) + MARGIN)
    height = math.ceil(bottom + ROW * (1.5 + 0.8 * len(notes)) + MARGIN)
    canvas.root.attrib |= {
        "width": str(width),
        "height": str(height),
        "viewBox": f"0 0 {width} {height}",
        "font-family": "Helvetica, Arial, sans-serif",
        "font-size": str(FONT),
    }
    canvas.add("title", text=title)
    canvas.add("style", text=STYLE)
    canvas.add("rect", "paper", width=width, height=height, rx=6)
    canvas.add("text", text=title, x=MARGIN, y=MARGIN + FONT + 4, font_size=17, font_weight=700)
    canvas.axis(top, bottom)
    y = top - ROW / 2
    for heading, members in groups:
        y += 1.25 * ROW
        canvas.add("text", text=heading, x=MARGIN, y=y, font_weight=700)
        for bar in members:
            y += ROW
            canvas.bar(bar, y)
    for number, note in enumerate(notes):
        canvas.add("text", "faint", note, x=MARGIN, y=bottom + ROW * (2.1 + 0.8 * number))
    indent(canvas.root)
    return tostring(canvas.root, encoding="unicode") + "\n"
