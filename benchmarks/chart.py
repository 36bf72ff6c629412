"""Draws percents of copy bandwidth as SVG: a panel for each type, and two bars for each case."""

from html import escape
from typing import NamedTuple

LABELS, PANEL, FULL, ROW, TOP = 270, 280, 210, 28, 78
COLOURS = {"gridstride": "#1f6feb", "PyTorch": "#9aa4ae"}


class Bar(NamedTuple):
    """The speeds are fractions of the copy bandwidth."""

    name: str
    dtype: str
    ours: float
    baseline: float


def _text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{escape(words)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height}" fill="{colour}"/>'


def draw_chart(bars: list[Bar], setting: str) -> str:
    names = list(dict.fromkeys(bar.name for bar in bars))
    dtypes = list(dict.fromkeys(bar.dtype for bar in bars))
    width, height = LABELS + PANEL * len(dtypes), TOP + ROW * len(names) + 6
    parts = [
        _box(0, 0, width, height, "white"),
        _text(10, 22, "Percent of copy bandwidth", 'font-size="15" font-weight="bold"'),
        _text(10, 40, setting, 'fill="#57606a"'),
    ]
    for place, (who, colour) in enumerate(COLOURS.items()):
        x = width - 200 + 100 * place
        parts += _box(x, 13, 10, 10, colour), _text(x + 15, 22, who)
    for place, dtype in enumerate(dtypes):
        x = LABELS + PANEL * place
        parts += (
            _text(x, TOP - 12, dtype, 'font-weight="bold"'),
            _text(x + FULL - 14, TOP - 12, "100%"),
        )
        parts.append(_box(x + FULL, TOP - 6, 1, ROW * len(names) + 4, "#d0d7de"))
    for place, name in enumerate(names):
        parts.append(_text(LABELS - 10, TOP + ROW * place + 15, name, 'text-anchor="end"'))
    for bar in bars:
        x, y = LABELS + PANEL * dtypes.index(bar.dtype), TOP + ROW * names.index(bar.name)
        for speed, colour in zip((bar.ours, bar.baseline), COLOURS.values(), strict=True):
            parts.append(_box(x, y, speed * FULL, 10, colour))
            parts.append(_text(x + speed * FULL + 4, y + 9, f"{speed:.0%}", 'font-size="10"'))
            y += 11
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    font = 'font-family="sans-serif" font-size="12" fill="#1f2328"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', *parts, "</svg>\n"]
    )
