#!/usr/bin/env python3
"""Draws the ratios from `cargo bench --bench versus -- --json` as an SVG chart.

usage: scripts/chart.py < results.json > docs/performance.svg
"""

from __future__ import annotations

import json
import math
import re
import sys
from dataclasses import dataclass
from html import escape

LABEL_WIDTH = 330
OCTAVE_WIDTH = 62
ROW_HEIGHT = 17
TOP = 46
TICKS = [0.5, 1, 2, 4, 8, 16, 32]


@dataclass
class Row:
    """A case, turned so that more is better."""

    label: str
    speedup: float
    target: float
    is_met: bool


def read_row(line: str) -> Row | None:
    case = json.loads(line)
    is_ratio = re.fullmatch(r"[<>]= [\d.]+", case["target"] or "")
    if not is_ratio or case["case"].startswith("growth"):
        return None
    relation, bound = case["target"].split()
    power = 1 if relation == ">=" else -1
    label = f"{case['case']} ({case['against']})"
    return Row(label, case["ratio"] ** power, float(bound) ** power, case["met"])


def x_of(speedup: float) -> float:
    clamped = min(max(speedup, TICKS[0]), TICKS[-1])
    return round(LABEL_WIDTH + OCTAVE_WIDTH * math.log2(clamped / TICKS[0]), 1)


def draw_row(row: Row, y: int) -> str:
    left, right = sorted([x_of(1), x_of(row.speedup)])
    colour = "#2a7ab0" if row.is_met else "#d9731a"
    return (
        f'<text x="{LABEL_WIDTH - 8}" y="{y + 11}" text-anchor="end">{escape(row.label)}</text>'
        f'<rect x="{left}" y="{y + 2}" width="{max(right - left, 1):.1f}" height="11" fill="{colour}"/>'
        f'<path d="M{x_of(row.target)} {y}v15" stroke="black"/>'
        f'<text x="{max(right, x_of(row.target)) + 5}" y="{y + 11}">{row.speedup:.2f}</text>'
    )


def main() -> None:
    rows = [row for line in sys.stdin if (row := read_row(line))]
    width, bottom = x_of(TICKS[-1]) + 50, TOP + ROW_HEIGHT * len(rows)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 8}" font-family="sans-serif" font-size="11">')
    print('<rect width="100%" height="100%" fill="white"/>')
    print('<text x="8" y="16">Times as fast as the baseline in brackets. The black mark is the target; orange misses it.</text>')
    for tick in TICKS:
        print(f'<path d="M{x_of(tick)} {TOP - 4}V{bottom}" stroke="#ddd"/>', end="")
        print(f'<text x="{x_of(tick)}" y="{TOP - 8}" text-anchor="middle">{tick}</text>')
    for index, row in enumerate(rows):
        print(draw_row(row, TOP + ROW_HEIGHT * index))
    print("</svg>")


if __name__ == "__main__":
    main()
