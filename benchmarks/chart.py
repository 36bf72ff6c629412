"""Draws the README's chart as SVG: for each model, the time of a training step in three ways."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from gridstride._bench.report import OURS, Row, microseconds
from pytorch_tables import DETERMINISTIC, RAISES, STOCK

VARIANTS = {
    STOCK: ("PyTorch's default", "#9aa4ae"),
    DETERMINISTIC: ("PyTorch's deterministic mode", "#d1720f"),
    OURS: ("gridstride, deterministic", "#1f6feb"),
}
# In pixels: a panel, its labels, the bar of a ratio of 1, one bar's pitch, and the heading.
PANEL, LABELS, UNIT, PITCH, TOP = 450, 190, 100, 12, 78
# A longer bar is cut off here, and its label still has the true ratio.
LONGEST = 2.1


def _text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{escape(words)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height}" fill="{colour}"/>'


def _bars(row: Row, x: float, y: float) -> list[str]:
    parts = [_text(x - 8, y + 1.5 * PITCH + 3, row["case"], 'text-anchor="end"')]
    for who, (_, colour) in VARIANTS.items():
        timing: Mapping[str, object] = row["times"].get(who, {})
        ratio, width = microseconds(row, who) / microseconds(row, STOCK), 0.0
        if math.isnan(ratio) or not row["agrees"]:
            label = "raises an error" if RAISES in timing else "failed"
        else:
            width = UNIT * min(ratio, LONGEST)
            label = f"{'… ' * (ratio > LONGEST)}{ratio:.2f}"
            parts.append(_box(x, y, width, PITCH - 2, colour))
        style = f'font-size="10" fill="{colour if who != STOCK else "#57606a"}"'
        parts.append(_text(x + width + 4, y + PITCH - 3, label, style))
        y += PITCH
    return parts


def draw_models(rows: Sequence[Row]) -> str:
    per_panel, step = math.ceil(len(rows) / 2), PITCH * (len(VARIANTS) + 1)
    width, height = 2 * PANEL, TOP + step * per_panel
    title = "Time of a training step, relative to PyTorch's default. Shorter is faster."
    parts = [
        _box(0, 0, width, height, "white"),
        _text(10, 22, title, 'font-size="15" font-weight="bold"'),
        _text(10, 40, f"{rows[0]['machine']}, PyTorch {rows[0]['pytorch']}", 'fill="#57606a"'),
    ]
    for place, (name, colour) in enumerate(VARIANTS.values()):
        parts += _box(10 + 230 * place, 51, 10, 10, colour), _text(25 + 230 * place, 60, name)
    for place, row in enumerate(rows):
        panel, line = divmod(place, per_panel)
        parts += _bars(row, LABELS + PANEL * panel, TOP + step * line)
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    font = 'font-family="sans-serif" font-size="12" fill="#1f2328"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', *parts, "</svg>\n"]
    )
