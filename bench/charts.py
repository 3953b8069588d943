"""Draw the benchmark's rows as SVG."""

import html
import math

from harness import Row

OURS = "mkldnn_py"
ENGINE_COLOURS = {OURS: "#1f63a8", "ONNX Runtime": "#8d949c", "OpenVINO": "#e0a04a", "ncnn": "#8fbf8f"}


def _svg(width: int, height: int, title: str, parts: list[str]) -> str:
    frame = f'width="{width}" height="{height}" font-family="sans-serif" font-size="12"'
    heading = ['<rect width="100%" height="100%" fill="white"/>', _text(8, 16, title, 'font-weight="bold"')]
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *heading, *parts, "</svg>\n"])


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{html.escape(text.replace("`", ""))}</text>'


def _bar(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def beside_targets(rows: list[Row]) -> str:
    """Return a bar for each ratio that has a target, on a log scale, with a tick at the target."""
    targeted = [(row, row.target) for row in rows if row.target is not None]

    def x(ratio: float) -> float:
        return round(760 + 55 * math.log2(min(max(ratio, 0.4), 24)), 1)

    parts = []
    for index, (row, target) in enumerate(targeted):
        y = 28 + 18 * index
        left, right = sorted((x(1), x(row.ratio)))
        parts += [
            _text(680, y + 11, f"{row.work} / {row.peer}", 'text-anchor="end"'),
            _bar(left, y, right - left, 13, ENGINE_COLOURS[OURS] if row.ratio >= target else "#c44"),
            f'<path d="M{x(target)} {y - 1}v15" stroke="black" stroke-width="2"/>',
            _text(max(right, x(target)) + 5, y + 11, f"{row.ratio:.2f}x"),
        ]
    return _svg(1070, 36 + 18 * len(targeted), "Peer / ours, log scale. The tick is the target; red missed it.", parts)


def beside_engines(rows: list[Row], cpu: str) -> str:
    """Return a group of bars for each race of several engines: the speed of each, over the fastest peer's."""
    raced = [row for row in rows if row.engines]
    parts, y, unit = [], 52, 400 / max([1, *(row.ratio for row in raced)])
    for index, (engine, colour) in enumerate(ENGINE_COLOURS.items()):
        parts += [_bar(190 + 115 * index, 28, 10, 10, colour), _text(204 + 115 * index, 37, engine)]
    for row in raced:
        parts.append(_text(182, y + 14, row.work, 'text-anchor="end"'))
        parts.append(_text(195 + unit * row.ratio, y + 7, f"{row.ratio:.2f}x"))
        for engine, seconds in ((OURS, row.ours), *row.engines):
            parts.append(_bar(190, y, unit * row.theirs / seconds, 6, ENGINE_COLOURS[engine]))
            y += 7
        y += 9
    return _svg(660, y, f"Speed over the fastest peer's; longer is better. {cpu}", parts)
